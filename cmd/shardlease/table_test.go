package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/shardlease/shardlease/internal/iam"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

func runLine(t *testing.T, args ...string) (stdout, stderr string, status int) {
	var out, log strings.Builder
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&log)
	status = execute(t.Context(), root)
	return out.String(), log.String(), status
}

func TestPolicyFlags(t *testing.T) {
	const base = "table policy --region eu-west-1 --account 123456789012 --table leases "
	const cluster = "arn:aws:kafka:eu-west-1:123456789012:cluster/shop/abcd1234-0123-abcd-5678-1234abcd-1"
	for flags, use := range map[string]iam.Use{
		"--read-only":  {ReadOnly: true},
		"--locks-only": {LocksOnly: true},
		"--kcl --roster-table roster --kcl-worker-table stats": {KCL: true, RosterTable: "roster", KCLWorkerTable: "stats"},
		"--stream a --stream b --fan-out":                      {Streams: []string{"a", "b"}, FanOut: true},
		"--stream a --fan-out-name c --stream-role " + readerRole + " --for-stream-role": {
			Streams: []string{"a"}, FanOutName: "c", StreamRole: readerRole, ForStreamRole: true,
		},
		"--msk-cluster " + cluster + " --topic a --topic b --from-kafka-group old --mirror-kafka-group lag": {
			Cluster: cluster, Topics: []string{"a", "b"}, FromGroup: "old", MirrorGroup: "lag",
		},
		"--no-create-table --transaction-table totals --kms-key 1234abcd-12ab-34cd-56ef-1234567890ab": {
			NoCreate: true, Transactions: []string{"totals"}, KMSKeys: []string{"1234abcd-12ab-34cd-56ef-1234567890ab"},
		},
	} {
		use.Region, use.Account, use.Table = "eu-west-1", "123456789012", "leases"
		want, err := use.Policy()
		check.OK(t, err)
		stdout, stderr, _ := runLine(t, strings.Fields(base+flags)...)
		check.Equal(t, "errors", stderr, "")
		var got iam.Policy
		check.OK(t, json.Unmarshal([]byte(stdout), &got))
		check.Equal(t, flags, got, want)
	}
	for _, line := range []string{"table", base + "--stream *", base + "--stream=", "status --table t --watch --verify"} {
		stdout, _, status := runLine(t, strings.Fields(line)...)
		check.Equal(t, "output of "+line, stdout, "")
		check.Equal(t, "status of "+line, status, exitUsage)
	}
}

func TestStatusAndTableHaveExamplesAndCompleteNoFileNames(t *testing.T) {
	const noFiles = ":4\n"
	for _, path := range [][]string{{"status"}, {"table", "create"}, {"table", "policy"}} {
		help, _, _ := runLine(t, append(path, "--help")...)
		check.Contains(t, help, "Examples:\n  shardlease "+strings.Join(path, " "))
		complete := func(words ...string) string {
			stdout, _, _ := runLine(t, append(append([]string{"__complete"}, path...), words...)...)
			return stdout
		}
		check.Equal(t, "arguments", complete("--table", "t", ""), noFiles)
		cmd, _, err := newRoot().Find(path)
		check.OK(t, err)
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			check.Contains(t, complete("--table", "t", "--")+complete("--"), "--"+flag.Name+"\t")
			if flag.Value.Type() != "bool" {
				check.Equal(t, "values of --"+flag.Name, complete("--"+flag.Name, ""), noFiles)
			}
		})
	}
}
