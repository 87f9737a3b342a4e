// Package iam works out the least IAM policy for a use of shardlease.
package iam

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/refresher"
)

// A Use says what a process does. Tables, streams and keys are names or ARNs.
type Use struct {
	// Region and Account complete the names. They default to those of Table, if that is an ARN.
	Region, Account string

	Table string
	// KCL says that Table has KCL's layout, and so a RosterTable beside it.
	KCL         bool
	RosterTable string
	// KCLWorkerTable is KCL 3's table of worker metrics, if that is read.
	KCLWorkerTable string
	NoCreate       bool
	// ReadOnly is for looking at a group, and not working in it.
	ReadOnly bool
	// LocksOnly is for timed leases and machine ids, whose rows are never deleted.
	LocksOnly bool

	Streams []string
	// FanOut says that the streams are read through enhanced fan-out.
	FanOut bool
	// FanOutName implies FanOut. If it is a consumer's ARN, none is registered.
	FanOutName string

	// Cluster is the ARN of an MSK cluster that uses IAM, and has the Topics.
	Cluster string
	Topics  []string
	// FromGroup and MirrorGroup are its consumer groups that the workers start from and copy checkpoints to.
	FromGroup, MirrorGroup string

	// StreamRole is the ARN of a role that the process assumes for the streams and topics.
	StreamRole string
	// ForStreamRole asks for that role's policy, and not the process's own.
	ForStreamRole bool

	// Transactions are the tables that handlers write to together with their checkpoints.
	Transactions []string
	// KMSKeys are the customer managed keys of the streams and tables.
	KMSKeys []string
}

// A Policy is an IAM policy document.
type Policy struct {
	Version   string
	Statement []Statement
}

// A Statement allows actions on resources.
type Statement struct {
	Sid, Effect      string
	Action, Resource []string
	Condition        map[string]map[string][]string `json:",omitempty"`
}

// A kind of resource has ARNs that end in its name, "/" and the resource's.
type kind struct {
	service, name string
	pattern       *regexp.Regexp // it admits no wildcard
}

var (
	table  = kind{"dynamodb", "table", regexp.MustCompile(`^[a-zA-Z0-9_.-]{3,255}$`)}
	stream = kind{"kinesis", "stream", regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,128}$`)}
	key    = kind{"kms", "key", regexp.MustCompile(`^(mrk-)?[a-f0-9-]{32,36}$`)}

	arnPattern     = regexp.MustCompile(`^arn:(aws[a-z-]*):([a-z]+):([a-z0-9-]+):(\d{12}):([a-z]+)/(.*)$`)
	regionPattern  = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+$`)
	accountPattern = regexp.MustCompile(`^\d{12}$`)
)

// A builder keeps the first error.
type builder struct {
	Use
	partition string
	// tableRegion is that of the lease table's ARN. Workers look for the other tables there too.
	tableRegion string
	policy      Policy
	err         error
}

// Policy returns the least policy, or a [refresher.ErrInvalid].
func (u Use) Policy() (Policy, error) {
	b := &builder{Use: u, partition: "aws", policy: Policy{Version: "2012-10-17"}}
	switch parts := arnPattern.FindStringSubmatch(u.Table); {
	case parts != nil:
		b.partition, b.Region, b.Account = parts[1], cmp.Or(u.Region, parts[3]), cmp.Or(u.Account, parts[4])
		b.tableRegion = parts[3]
	case strings.HasPrefix(u.Region, "cn-"):
		b.partition = "aws-cn"
	case strings.HasPrefix(u.Region, "us-gov-"):
		b.partition = "aws-us-gov"
	}
	b.check()
	if !u.ForStreamRole {
		b.allowLeases()
	}
	b.allowSources()
	b.allow("Keys", key.service, b.arns(key, u.KMSKeys...), "Decrypt")
	if len(u.Transactions) > 0 && !u.ForStreamRole {
		b.allowTransactions()
	}
	return b.policy, b.err
}

func (b *builder) allowLeases() {
	if !b.KCL {
		b.allowTable("Leases", b.Table, "Query", true)
		return
	}
	b.allowTable("Leases", b.Table, "Scan", false)
	b.allowTable("Roster", cmp.Or(b.RosterTable, b.Table+layout.RosterSuffix), "Query", true)
	if b.KCLWorkerTable != "" {
		b.allow("KCLWorkers", table.service, b.arns(table, b.KCLWorkerTable), "Scan")
	}
}

// A transaction has no action of its own: each item needs that of its kind.
func (b *builder) allowTransactions() {
	b.allow("Transactions", table.service, b.arns(table, b.Transactions...),
		"ConditionCheckItem", "DeleteItem", "PutItem", "UpdateItem")
	b.policy.Statement[len(b.policy.Statement)-1].Condition = map[string]map[string][]string{
		"ForAnyValue:StringEquals": {"dynamodb:EnclosingOperation": {"TransactWriteItems"}},
	}
}

func (b *builder) check() {
	sources := len(b.Streams) + len(b.Topics)
	switch {
	case b.ReadOnly && sources+len(b.Transactions) > 0:
		b.refuse("read-only policy: looking at a group needs no stream and no transaction")
	case b.LocksOnly && (b.KCL || sources+len(b.Transactions) > 0):
		b.refuse("policy for locks: they need no stream, no transaction and no KCL table")
	case b.fansOut() && len(b.Streams) == 0:
		b.refuse("fan-out: it needs a stream")
	case b.Cluster == "" && (len(b.Topics) > 0 || b.FromGroup+b.MirrorGroup != ""):
		b.refuse("Kafka topic or group: it needs the ARN of its MSK cluster")
	case b.Cluster != "" && len(b.Topics) == 0:
		b.refuse("MSK cluster: it needs a topic")
	case b.StreamRole != "" && sources == 0:
		b.refuse("stream role: it needs a stream or a topic")
	case b.ForStreamRole && b.StreamRole == "":
		b.refuse("policy for the stream role: it needs the role's ARN")
	case b.RosterTable+b.KCLWorkerTable != "" && !b.KCL:
		b.refuse("roster or worker table: only a KCL table has one")
	}
}

func (b *builder) refuse(format string, args ...any) {
	b.err = cmp.Or(b.err, fmt.Errorf("%w %s", refresher.ErrInvalid, fmt.Sprintf(format, args...)))
}

func (b *builder) allowTable(sid, name, list string, creatable bool) {
	actions := []string{"DescribeTable", "GetItem", list}
	if !b.ReadOnly {
		actions = append(actions, "PutItem", "UpdateItem")
		if !b.LocksOnly {
			actions = append(actions, "DeleteItem")
		}
		if creatable && !b.NoCreate && !strings.HasPrefix(name, "arn:") { // one given by its ARN is never created
			actions = append(actions, "CreateTable")
		}
	}
	b.allow(sid, table.service, b.arns(table, name), actions...)
}

func (b *builder) allow(sid, service string, resources []string, actions ...string) {
	if len(resources) == 0 {
		return
	}
	s := Statement{Sid: sid, Effect: "Allow", Resource: resources}
	for _, action := range slices.Sorted(slices.Values(actions)) {
		s.Action = append(s.Action, service+":"+action)
	}
	b.policy.Statement = append(b.policy.Statement, s)
}

func (b *builder) arns(of kind, names ...string) (arns []string) {
	region, account := b.Region, b.Account
	switch of {
	case table:
		region = cmp.Or(b.tableRegion, region)
	case key:
		region, account = b.homeOfStreams()
	}
	for _, name := range names {
		arn := name
		if !strings.HasPrefix(name, "arn:") {
			if !regionPattern.MatchString(region) {
				b.refuse("region %q: the ARN of %s %q needs one, such as eu-west-1", region, of.name, name)
			}
			if !accountPattern.MatchString(account) {
				b.refuse("account %q: the ARN of %s %q needs its 12 digits", account, of.name, name)
			}
			arn = fmt.Sprintf("arn:%s:%s:%s:%s:%s/%s", b.partition, of.service, region, account, of.name, name)
		}
		if parts := arnPattern.FindStringSubmatch(arn); parts == nil || parts[2] != of.service || parts[5] != of.name || !of.pattern.MatchString(parts[6]) {
			b.refuse("%s %.300q: it is neither the name nor the ARN of one", of.name, name)
		}
		arns = append(arns, arn)
	}
	slices.Sort(arns)
	return slices.Compact(arns)
}
