package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakests"
)

const (
	workerRole = "arn:aws:iam::123456789012:role/worker"
	readerRole = "arn:aws:iam::999999999999:role/reader"
	tableARN   = "arn:aws:dynamodb:eu-west-1:123456789012:table/leases"
)

// asWorker leaves the environment with a web identity and a region, and no other AWS setting.
func asWorker(t *testing.T, region string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	token := filepath.Join(t.TempDir(), "token")
	check.OK(t, os.WriteFile(token, []byte("test"), 0o600))
	for name, value := range map[string]string{
		"REGION": region, "ROLE_ARN": workerRole, "WEB_IDENTITY_TOKEN_FILE": token, "ENDPOINT_URL": "http://127.0.0.1:1",
		"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.DevNull, "SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv("AWS_"+name, value)
	}
}

// withEachRole gives test the credentials of the worker, and then those of a stream role.
func withEachRole(t *testing.T, test func(*testing.T, *fakests.Server, aws.CredentialsProvider, string)) {
	asWorker(t, "us-east-1")
	for role, want := range map[streamRole]string{"": workerRole, readerRole: readerRole} {
		synctest.Test(t, func(t *testing.T) {
			sts := fakests.New(15 * time.Minute)
			cfg, err := loadAWS(t.Context(), "leases", config.WithHTTPClient(sts))
			check.OK(t, err)
			provider := role.assume(cfg).Credentials
			_, err = provider.Retrieve(t.Context())
			check.OK(t, err)

			stop := keepRenewed(t.Context(), provider)
			defer time.Sleep(time.Minute) // for a renewal that is under way
			defer stop()
			test(t, sts, provider, want)
		})
	}
}

func checkReady(t *testing.T, sts *fakests.Server, provider aws.CredentialsProvider, role string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	got, err := provider.Retrieve(ctx)
	check.OK(t, err)
	session, _ := sts.Session(got.AccessKeyID)
	check.Equal(t, "role", session.Role, role)
	check.Equal(t, "minutes are left", time.Until(session.Expires) > 5*time.Minute, true)
}

func TestCredentialsThatAreSeldomUsedAreStillRenewedEarly(t *testing.T) {
	withEachRole(t, func(t *testing.T, sts *fakests.Server, provider aws.CredentialsProvider, role string) {
		time.Sleep(15*time.Minute - 2*time.Second)
		sts.SetDown(true)
		checkReady(t, sts, provider, role)
	})
}

func TestCallForCredentialsThatHangsIsMadeAgain(t *testing.T) {
	withEachRole(t, func(t *testing.T, sts *fakests.Server, provider aws.CredentialsProvider, role string) {
		sts.SetDelay(24 * time.Hour)
		time.Sleep(12 * time.Minute)
		sts.SetDelay(0)
		time.Sleep(2 * time.Minute)
		checkReady(t, sts, provider, role)
	})
}

func TestTablesARNGivesTheRegionIfNothingElseDoes(t *testing.T) {
	for configured, want := range map[string]string{"": "eu-west-1", "us-east-1": "us-east-1"} {
		asWorker(t, configured)
		cfg, err := loadAWS(t.Context(), tableARN)
		check.OK(t, err)
		check.Equal(t, "region", cfg.Region, want)
		check.Equal(t, "options for other calls", len(cfg.APIOptions), 0)
	}
	asWorker(t, "")
	_, err := loadAWS(t.Context(), "leases")
	check.Contains(t, fmt.Sprint(err), "set AWS_REGION")
}

func TestBadStreamRolesAreRefused(t *testing.T) {
	asWorker(t, "us-east-1")
	for line, words := range map[string]string{
		"consume kinesis --stream s --stream-role reader":                           "not a role's ARN",
		"reset --to oldest --stream-role " + tableARN:                               "not a role's ARN",
		"consume kafka --brokers 127.0.0.1:1 --topic t --stream-role " + readerRole: "needs --sasl aws-msk-iam",
	} {
		_, stderr, status := runLine(t, strings.Fields(line+" --table leases")...)
		check.Contains(t, stderr, words)
		check.Equal(t, "status of "+line, status, exitUsage)
	}
}
