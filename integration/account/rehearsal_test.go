//go:build unix

package account

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// A rehearsal is one run of TestAccount, in processes that can reach only loopback servers.
type rehearsal struct {
	*testing.T
	dynamo  *dynamodb.Client // it bypasses the proxy
	kinesis *kinesisAccount
	env     []string
	process *exec.Cmd
	output  string // a file, so that it can be read while the processes run

	mu sync.Mutex
	// actions are those that were called, as IAM names them.
	actions map[string]bool
	// tables are those whose creation was asked for.
	tables []string
}

// newRehearsal is [rehearsalOn] a DynamoDB server that is quick to start.
func newRehearsal(t *testing.T, handle func(testserver.Request)) *rehearsal {
	return rehearsalOn(t, testserver.DynamoDBWithTransactions(t), handle)
}

// rehearsalOn starts Kinesis, and a proxy to the DynamoDB server whose requests all go to handle.
func rehearsalOn(t *testing.T, server string, handle func(testserver.Request)) *rehearsal {
	r := &rehearsal{
		T: t, dynamo: testserver.DynamoDBClient(server), kinesis: newKinesisAccount(),
		output: filepath.Join(t.TempDir(), "output"), actions: map[string]bool{},
	}
	dynamoURL := testserver.Proxy(t, server, func(request testserver.Request) {
		r.note("dynamodb:"+request.Operation, request.Body)
		handle(request)
	})
	kinesis := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.note("kinesis:"+operationOf(request), nil)
		r.kinesis.ServeHTTP(w, request)
	}))
	t.Cleanup(kinesis.Close)
	r.env = append(testserver.Env(dynamoURL, kinesis.URL), "AWS_ENDPOINT_URL="+dynamoURL, "AWS_ACCOUNT_ID=123456789012")
	return r
}

func (r *rehearsal) note(action string, body []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.actions[action] = true
	if action == "dynamodb:CreateTable" {
		r.tables = append(r.tables, tableIn(body))
	}
}

func tableIn(body []byte) string {
	var request struct{ TableName string }
	_ = json.Unmarshal(body, &request) // the SDK wrote it
	return request.TableName
}

func (r *rehearsal) created() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.tables)
}

func (r *rehearsal) called() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.actions))
}

// asDocumented are the flags of "make test-aws".
var asDocumented = []string{"-test.run=^TestAccount$", "-test.v", "-create-resources"}

func (r *rehearsal) start(flags ...string) {
	output, err := os.Create(r.output)
	check.OK(r, err)
	r.startWriting(output, flags)
}

func (r *rehearsal) startWriting(output *os.File, flags []string) {
	defer output.Close()
	r.process = exec.CommandContext(r.Context(), os.Args[0], flags...)
	r.process.Env, r.process.Stdout, r.process.Stderr = r.env, output, output
	// Like a shell's job, the two processes are a group of their own.
	r.process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r.process.Cancel = func() error { return r.signalGroup(syscall.SIGKILL) }
	check.OK(r, r.process.Start())
}

func (r *rehearsal) signalGroup(signal syscall.Signal) error {
	return syscall.Kill(-r.process.Process.Pid, signal)
}

func (r *rehearsal) printed() string {
	text, _ := os.ReadFile(r.output) // if it is missing, so are the words that a test looks for
	return string(text)
}

// finish waits for the run to end, and checks its exit code and that it printed each of the words.
func (r *rehearsal) finish(exitCode int, words ...string) {
	r.Helper()
	_ = r.process.Wait() // the exit code says the same
	r.Cleanup(func() {
		if r.Failed() {
			r.Log(r.printed())
		}
	})
	check.Equal(r, "the exit code", r.process.ProcessState.ExitCode(), exitCode)
	check.Contains(r, r.printed(), words...)
}

func (r *rehearsal) tableExists(name string) bool {
	tables := resources{dynamo: r.dynamo}
	err := tables.table(name).describe(r.Context())
	if code(err) != notFound {
		check.OK(r, err)
	}
	return err == nil
}

func (r *rehearsal) checkAllDeleted() {
	r.Helper()
	check.Equal(r, "a table was created", len(r.created()) > 0, true)
	for _, table := range r.created() {
		await(r.T, "table "+table+" to be gone", func() bool { return !r.tableExists(table) })
	}
	check.Equal(r, "the stream exists", r.kinesis.exists(), false)
}

func TestRehearsalPassesWithTheDocumentedPermissionsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	var r *rehearsal
	r = rehearsalOn(t, wholeDynamoDB(t), func(request testserver.Request) {
		if request.Operation == "CreateTable" && !strings.Contains(r.printed(), tableIn(request.Body)+"\n") {
			t.Errorf("table %s was created before its name was printed", tableIn(request.Body))
		}
		request.Forward()
	})
	bystander := testserver.CreateTable(t, r.dynamo, "id")
	// These two take most of the CPU, and package dynamo runs them on the same server.
	r.start(slices.Concat(asDocumented, []string{"-test.skip=TestAccount/store/a_long_listing|TestAccount/store/spaces"})...)
	r.finish(0, "region us-east-1, in the account 123456789012", "--- PASS: TestAccount/native_store/",
		"--- PASS: TestAccount/KCL_store/", "--- PASS: TestAccount/workers/transaction",
		"--- PASS: TestAccount/workers/fleet")
	r.checkAllDeleted()
	check.Equal(t, "another table exists", r.tableExists(bystander), true)

	page, err := os.ReadFile("../../docs/testing.md")
	check.OK(t, err)
	documented := regexp.MustCompile(`\b(dynamodb|kinesis):[A-Z]\w+`).FindAllString(string(page), -1)
	slices.Sort(documented)
	// IAM has no action for a transaction. Its items need those of their kind.
	needed := slices.DeleteFunc(r.called(), func(action string) bool { return action == "dynamodb:TransactWriteItems" })
	check.Equal(t, "the actions in the documented policy", documented, needed)
}

func TestNothingIsCalledWithoutTheOptInOrTimeToDelete(t *testing.T) {
	for name, c := range map[string]struct {
		flags    []string
		exitCode int
		words    string
	}{
		"asked for":       {[]string{"-test.run=^TestAccount$"}, 1, refusal},
		"among others":    {[]string{"-test.run=^TestAcc", "-test.v"}, 0, refusal},
		"second process":  {[]string{"-test.run=^TestAccount$", "-test.v", "-supervised=id"}, 1, refusal},
		"output held":     {[]string{"-test.run=^TestAccount$", "-create-resources"}, 1, "without -v"},
		"too little time": {slices.Concat(asDocumented, []string{"-test.timeout=1m"}), 1, "kept for deleting"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRehearsal(t, testserver.Request.Forward)
			if c.words == refusal {
				// Loading the configuration would fail with this, so the refusal is seen to come first.
				r.env = append(r.env, "AWS_PROFILE=missing")
			}
			r.start(c.flags...)
			r.finish(c.exitCode, c.words)
			check.Equal(t, "calls", r.called(), nil)
		})
	}
}

func TestANameInUseIsLeftAlone(t *testing.T) {
	r := newRehearsal(t, testserver.Request.Forward)
	taken := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.note("kinesis:"+operationOf(request), nil)
		_, _ = w.Write([]byte(`{"StreamDescriptionSummary":{}}`)) // the client may have gone
	}))
	defer taken.Close()
	r.env = append(r.env, "AWS_ENDPOINT_URL_KINESIS="+taken.URL)
	r.start(asDocumented...)
	r.finish(1, "nothing was created: stream "+namePrefix, "exists already")
	check.Equal(t, "calls", r.called(), []string{"dynamodb:DescribeTable", "kinesis:DescribeStreamSummary"})
}

// hangAtCreation lets a table be created, tells of that, and never answers.
func hangAtCreation(created chan<- struct{}) func(testserver.Request) {
	return func(request testserver.Request) {
		if request.Operation != "CreateTable" {
			request.Forward()
			return
		}
		defer func() {
			select {
			case created <- struct{}{}:
			default:
			}
			<-request.Done
		}()
		request.LoseReply()
	}
}

func TestSignalsInTheMiddleOfCreatingLeaveNothing(t *testing.T) {
	t.Parallel()
	created := make(chan struct{}, 1)
	r := newRehearsal(t, hangAtCreation(created))
	r.start(asDocumented...)
	await(t, "a table", func() bool { return len(created) > 0 })
	// This reaches only the first process, which must then end the second.
	check.OK(t, r.process.Process.Signal(syscall.SIGTERM))
	await(t, "the deletion", func() bool { return strings.Contains(r.printed(), "Deleting") })
	check.OK(t, r.signalGroup(syscall.SIGINT))
	r.finish(1, "the suite did not pass: signal", "deleted: stream")
	r.checkAllDeleted()
}

// With "make test-aws | tee log", Ctrl-C ends tee first.
func TestCtrlCLeavesNothingThoughTheOutputIsClosed(t *testing.T) {
	t.Parallel()
	created := make(chan struct{}, 1)
	r := newRehearsal(t, hangAtCreation(created))
	reader, writer, err := os.Pipe()
	check.OK(t, err)
	r.startWriting(writer, asDocumented)
	await(t, "a table", func() bool { return len(created) > 0 })
	check.OK(t, reader.Close())
	check.OK(t, r.signalGroup(syscall.SIGINT))
	r.finish(1)
	r.checkAllDeleted()
}

// A test that runs out of time panics, so this covers both.
func TestATimeOutLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newRehearsal(t, hangAtCreation(nil))
	r.start(slices.Concat(asDocumented, []string{"-test.timeout=" + (reserve + 5*time.Second).String()})...)
	r.finish(1, "panic: test timed out", "deleted: stream")
	r.checkAllDeleted()
}

func TestAfterAFailureWhatCannotBeDeletedIsNamedAndTheRestIsDeleted(t *testing.T) {
	t.Parallel()
	r := newRehearsal(t, func(request testserver.Request) {
		if request.Operation == "DescribeTable" {
			request.Forward()
		} else {
			request.Fail("AccessDeniedException")
		}
	})
	r.start(asDocumented...)
	r.finish(1, "the suite did not pass: exit status 1", "may still exist", "AccessDeniedException", "deleted: stream")
	check.Contains(t, r.printed(), "aws dynamodb delete-table --region us-east-1 --table-name "+r.created()[0]+"\n")
	check.Equal(t, "the stream exists", r.kinesis.exists(), false)
}
