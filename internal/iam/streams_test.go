package iam_test

import (
	"maps"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/shardlease/shardlease/consumer/kafka"
	"github.com/shardlease/shardlease/internal/iam"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
)

const (
	mskARN     = "arn:aws:kafka:" + region + ":" + account + ":"
	clusterID  = "/shop/abcd1234-0123-abcd-5678-1234abcd-1"
	clusterARN = mskARN + "cluster" + clusterID
	roleARN    = "arn:aws:iam::999999999999:role/reader"
)

// MSK's guide gives a Kafka ACL as the equivalent of each action but Connect, and other actions that it requires.
var mskActions = map[string]struct {
	resource  kmsg.ACLResourceType
	operation kmsg.ACLOperation
	requires  string
}{
	"kafka-cluster:DescribeTopic": {kmsg.ACLResourceTypeTopic, kmsg.ACLOperationDescribe, ""},
	"kafka-cluster:ReadData":      {kmsg.ACLResourceTypeTopic, kmsg.ACLOperationRead, "kafka-cluster:DescribeTopic"},
	"kafka-cluster:DescribeGroup": {kmsg.ACLResourceTypeGroup, kmsg.ACLOperationDescribe, ""},
	"kafka-cluster:AlterGroup":    {kmsg.ACLResourceTypeGroup, kmsg.ACLOperationRead, "kafka-cluster:DescribeGroup"},
}

func grantsOf(t *testing.T, use iam.Use) map[grant]bool {
	use.Table, use.Region, use.Account = "leases", region, account
	policy, err := use.Policy()
	check.OK(t, err)
	granted := map[grant]bool{}
	for _, s := range policy.Statement {
		for _, action := range s.Action {
			for _, resource := range s.Resource {
				granted[grant{action: action, resource: resource}] = true
			}
		}
	}
	return granted
}

// aclsOf returns what MSK would let a client with these grants do.
func aclsOf(granted map[grant]bool) (acls []kfake.ACL) {
	if !granted[grant{action: "kafka-cluster:Connect", resource: clusterARN}] {
		return nil
	}
	for g := range granted {
		action, known := mskActions[g.action]
		complete := action.requires == "" || granted[grant{action: action.requires, resource: g.resource}]
		inCluster := path.Dir(g.resource) == mskARN+strings.ToLower(action.resource.String())+clusterID
		if known && complete && inCluster {
			acls = append(acls, kfake.ACL{
				Resource: action.resource, Name: path.Base(g.resource), Pattern: kmsg.ACLResourcePatternTypeLiteral,
				Operation: action.operation, Allow: true,
			})
		}
	}
	return acls
}

// worksOnMSK reports whether a worker with these grants reads a record, across a change of leader, and stays healthy.
func worksOnMSK(t *testing.T, use iam.Use, granted map[grant]bool) (works bool) {
	synctest.Test(t, func(t *testing.T) {
		k := testkafka.Virtual(t, kfake.SeedTopics(1, "orders"), kfake.EnableSASL(), kfake.EnableACLs(),
			kfake.Superuser("PLAIN", "owner", "test"), kfake.User("PLAIN", "worker", "test", aclsOf(granted)...))
		as := func(user string) *kgo.Client {
			return k.Client(t, kgo.SASL(plain.Auth{User: user, Pass: "test"}.AsMechanism()))
		}
		owner, offsets := as("owner"), kadm.Offsets{}
		offsets.AddOffset("orders", 0, 0, -1)
		check.OK(t, kadm.NewClient(owner).CommitAllOffsets(t.Context(), "old", offsets))
		check.OK(t, owner.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr())
		k.Fake.ShufflePartitionLeaders()

		rig := consumers.NewRig(t)
		rig.Config.CheckpointEvery = time.Second
		cluster := kafka.New(as("worker"), kafka.Config{FromGroup: use.FromGroup, MirrorGroup: use.MirrorGroup})
		worker := rig.Start(cluster.Topic("orders"))
		time.Sleep(8 * time.Second)
		works = len(rig.Handled("0")) == 1 && worker.Problems() == ""
	})
	return works
}

func TestPolicyForMSKIsEnoughAndHasNothingToSpare(t *testing.T) {
	for _, use := range []iam.Use{{}, {FromGroup: "old", MirrorGroup: "lag"}, {FromGroup: "old", MirrorGroup: "old"}} {
		use.Cluster, use.Topics = clusterARN, []string{"orders"}
		granted := grantsOf(t, use)
		maps.DeleteFunc(granted, func(g grant, _ bool) bool { return strings.HasPrefix(g.action, "dynamodb:") })
		check.Equal(t, "it works with the whole policy", worksOnMSK(t, use, granted), true)
		for g := range granted {
			fewer := maps.Clone(granted)
			delete(fewer, g)
			if worksOnMSK(t, use, fewer) {
				t.Errorf("the policy grants %v, which is not needed", g)
			}
		}
	}
}

func TestStreamRoleTakesOverWhatReadingNeeds(t *testing.T) {
	use := iam.Use{Streams: []string{"s"}, Cluster: clusterARN, Topics: []string{"t"}, StreamRole: roleARN}
	wantOfWorker := grantsOf(t, iam.Use{})
	wantOfWorker[grant{action: "sts:AssumeRole", resource: roleARN}] = true
	check.Equal(t, "the worker's", grantsOf(t, use), wantOfWorker)

	// The stream's name now means one in the role's account.
	theirs := []string{"arn:aws:kinesis:" + region + ":999999999999:stream/s"}
	wantOfRole := grantsOf(t, iam.Use{Streams: theirs, Cluster: clusterARN, Topics: use.Topics})
	maps.DeleteFunc(wantOfRole, func(g grant, _ bool) bool { return wantOfWorker[g] })
	use.ForStreamRole = true
	check.Equal(t, "the role's", grantsOf(t, use), wantOfRole)
}
