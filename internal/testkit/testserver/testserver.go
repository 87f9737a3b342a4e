// Package testserver starts DynamoDB and Kinesis emulators on loopback for tests.
package testserver

import (
	"bufio"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/internal/testkit/fakedynamo"
)

const dynamoDBVariable = "SHARDLEASE_TEST_DYNAMODB"

// DynamoDB returns the URL of a new [fakedynamo.Server], in front of the emulator that SHARDLEASE_TEST_DYNAMODB
// names or else of a new dynalite. With the build tag bench it returns the emulator's own, which enforces no limits.
func DynamoDB(t testing.TB) string {
	emulator := os.Getenv(dynamoDBVariable)
	if emulator == "" {
		emulator = start(t, "dynalite")
	}
	if !enforceLimits {
		return emulator
	}
	return serve(t, fakedynamo.New(reverseProxy(t, emulator)))
}

// DynamoDBWithTransactions is [DynamoDB] with minidyn in place of dynalite, which has no transactions.
func DynamoDBWithTransactions(t testing.TB) string {
	if os.Getenv(dynamoDBVariable) != "" {
		return DynamoDB(t)
	}
	return serve(t, fakedynamo.InMemory())
}

// Kinesis returns the URL of a new kinesalite.
func Kinesis(t testing.TB) string { return start(t, "kinesalite") }

// KinesisLocal returns the URL of a new kinesis-local, which unlike kinesalite
// reports child shards and lag, and takes ARNs.
func KinesisLocal(t testing.TB) string { return start(t, "kinesis-local") }

// Name returns a new table or stream name, since a server may be shared.
func Name() string { return "test-" + rand.Text()[:10] }

// Config returns a configuration with dummy credentials that reaches only url.
func Config(url string) aws.Config {
	return aws.Config{
		Region: "us-east-1", BaseEndpoint: &url,
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	}
}

// DynamoDBClient returns a client for the server at url.
func DynamoDBClient(url string) *dynamodb.Client { return dynamodb.NewFromConfig(Config(url)) }

// KinesisClient returns a client for the server at url.
func KinesisClient(url string) *kinesis.Client { return kinesis.NewFromConfig(Config(url)) }

// Env returns the whole environment for a process that may reach only these servers.
func Env(dynamoURL, kinesisURL string) []string {
	return []string{
		"AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_ENDPOINT_URL_DYNAMODB=" + dynamoURL, "AWS_ENDPOINT_URL_KINESIS=" + kinesisURL,
	}
}

func start(t testing.TB, server string) string {
	t.Helper()
	_, self, _, _ := runtime.Caller(0)
	dir := filepath.Join(filepath.Dir(self), "..", "..", "..", "integration", "servers")
	if _, err := os.Stat(filepath.Join(dir, "node_modules", server)); err != nil {
		if os.Getenv("SHARDLEASE_REQUIRE_SERVERS") != "" {
			t.Fatalf("%s is not installed: %v", server, err)
		}
		t.Skipf("skipped: needs %s, which `make test` installs", server)
	}
	cmd := exec.Command("node", filepath.Join(dir, "serve.js"), server)
	cmd.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatalf("starting %s: %v", server, err)
	}
	t.Cleanup(func() {
		_ = stdin.Close()
		// It kills itself, so an exit code means that it had crashed.
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			t.Errorf("%s: %v", server, err)
		}
	})
	port, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("%s did not start: %v", server, err)
	}
	return "http://127.0.0.1:" + strings.TrimSpace(port)
}
