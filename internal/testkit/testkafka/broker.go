// Package testkafka gives tests a Kafka: kfake in process, or a real broker on loopback.
package testkafka

import (
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// A Kafka is a cluster to connect to.
type Kafka struct {
	Address string
	// Fake is nil for a real broker.
	Fake *kfake.Cluster
	// SASLAddress, on a real broker, takes User and Password by PLAIN.
	SASLAddress string

	connect         []kgo.Opt
	controller, dir string // of a real cluster
}

// The account on a real broker.
const (
	User     = "reader"
	Password = "right"
)

// Fake starts kfake on loopback.
func Fake(t testing.TB, options ...kfake.Opt) Kafka {
	cluster, err := kfake.NewCluster(options...)
	check.OK(t, err)
	t.Cleanup(cluster.Close)
	return Kafka{Address: cluster.ListenAddrs()[0], Fake: cluster}
}

// Virtual starts kfake with three brokers and no sockets, for a test on fake time.
func Virtual(t testing.TB, options ...kfake.Opt) Kafka {
	network := &kfake.VirtualNetwork{}
	k := Fake(t, append(options, kfake.Ports(9092, 9093, 9094), kfake.ListenFn(network.Listen))...)
	return k.With(kgo.Dialer(network.DialContext))
}

// With returns the same cluster, with further options for all its clients.
func (k Kafka) With(options ...kgo.Opt) Kafka {
	k.connect = slices.Concat(k.connect, options)
	return k
}

// FreeAddress returns a loopback address at which nothing listens.
func FreeAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.OK(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// Client returns a client that is closed with the test. It writes to the partition that a record names.
func (k Kafka) Client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	options = append([]kgo.Opt{kgo.SeedBrokers(k.Address), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)}, options...)
	client, err := kgo.NewClient(append(options, k.connect...)...)
	check.OK(t, err)
	t.Cleanup(client.Close)
	return client
}
