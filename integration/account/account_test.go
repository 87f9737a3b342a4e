package account

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// The opt-in is a flag, because a variable left in a shell would reach every later run of the tests.
var (
	optedIn    = flag.Bool("create-resources", false, "let TestAccount create, and pay for, tables and a stream")
	supervised = flag.String("supervised", "", "set by TestAccount for its second process: the id of the run")
)

const (
	// longestSuite bounds the bill when go test sets no time-out.
	longestSuite = 20 * time.Minute
	// reserve is the part of go test's time-out that is kept for deleting.
	reserve = deleteTimeout + time.Minute

	refusal = "refused: this test creates tables and a stream in your AWS account, which cost money. " +
		"To allow that, run: make test-aws CREATE_RESOURCES=yes"
)

func TestAccount(t *testing.T) {
	requireOptIn(t)
	cfg, err := config.LoadDefaultConfig(t.Context())
	check.OK(t, err)
	if *supervised != "" {
		runSuite(t, resourcesOf(cfg, *supervised))
		return
	}
	supervise(t, newResources(cfg))
}

// requireOptIn must come before anything that looks for credentials or uses the network.
func requireOptIn(t *testing.T) {
	askedByName := strings.Contains(flag.Lookup("test.run").Value.String(), t.Name())
	switch {
	case !*optedIn && askedByName:
		t.Fatal(refusal) // a skip would print "ok", which reads as a pass on AWS
	case !*optedIn:
		t.Skip(refusal)
	case !testing.Verbose():
		t.Fatal("refused: without -v, go test holds back the names of what is created until the end")
	}
}

// supervise runs the suite in a second process, and then deletes the resources.
func supervise(t *testing.T, r resources) {
	timeout := suiteTimeout(t)
	// The signals stay caught until the deletion is over, so that a second Ctrl-C cannot cut it short.
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// Ctrl-C also ends a program that reads our output, such as tee. Printing must not then kill us.
	signal.Ignore(syscall.SIGPIPE)

	if err := r.announce(ctx); err != nil {
		t.Fatalf("nothing was created: %v", err)
	}
	if err := r.checkUnused(ctx); err != nil {
		t.Fatalf("nothing was created: %v", err)
	}

	suite := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestAccount$", "-test.v", "-test.parallel=3",
		"-test.timeout="+timeout.String(), "-test.skip="+flag.Lookup("test.skip").Value.String(),
		"-create-resources", "-supervised="+r.id)
	suite.Stdout, suite.Stderr = os.Stdout, os.Stderr
	err := suite.Run()
	if err != nil {
		t.Errorf("the suite did not pass: %v", err)
	}

	fmt.Printf("Deleting, which may take up to %v.\n", deleteTimeout)
	if err != nil {
		time.Sleep(settleTime)
	}
	if err := r.deleteAll(); err != nil {
		t.Errorf("these may still exist, and cost money:\n%v", err)
	}
}

// suiteTimeout ends the suite early enough that go test's own time-out cannot interrupt the deletion.
func suiteTimeout(t *testing.T) time.Duration {
	deadline, limited := t.Deadline()
	if !limited {
		return longestSuite
	}
	left := time.Until(deadline) - reserve
	if left <= 0 {
		t.Fatalf("refused: -timeout must be more than the %v that are kept for deleting", reserve)
	}
	return min(left, longestSuite)
}
