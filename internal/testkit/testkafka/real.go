package testkafka

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

//go:embed pom.xml
var pom []byte

const everyNode = `node.id=%[1]d
broker.rack=rack-%[1]d
log.dirs=data-%[1]d
controller.quorum.voters=1@%[2]s
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.cleaner.backoff.ms=500
`

const firstNode = `process.roles=broker,controller
listeners=PLAINTEXT://%s,SASL_PLAINTEXT://%s,CONTROLLER://%s
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_%s="%s";
`

// Real starts Apache Kafka, which Maven fetches, as broker 1.
func Real(t testing.TB) Kafka {
	k := Kafka{Address: FreeAddress(t), SASLAddress: FreeAddress(t), controller: FreeAddress(t), dir: t.TempDir()}
	check.OK(t, os.WriteFile(filepath.Join(k.dir, "pom.xml"), pom, 0o600))
	k.run(t, "mvn", "-q", "-B", "dependency:build-classpath", "-Dmdep.outputFile=classpath")
	k.newBroker(t, 1, fmt.Sprintf(firstNode, k.Address, k.SASLAddress, k.controller, User, Password))
	return k
}

// AddBroker starts another broker in a real cluster. Its rack is "rack-" and its id.
func (k Kafka) AddBroker(t testing.TB, id int32) *Broker {
	return k.newBroker(t, id, "process.roles=broker\nlisteners=PLAINTEXT://"+FreeAddress(t))
}

// A Broker is one process of a real cluster.
type Broker struct {
	t       testing.TB
	kafka   Kafka
	id      int32
	file    string
	process *exec.Cmd
}

func (k Kafka) newBroker(t testing.TB, id int32, settings string) *Broker {
	b := &Broker{t: t, kafka: k, id: id, file: fmt.Sprint(id, ".properties")}
	check.OK(t, os.WriteFile(filepath.Join(k.dir, b.file), []byte(fmt.Sprintf(everyNode, id, k.controller)+settings), 0o600))
	k.run(t, "java", "-cp", "@classpath", "kafka.tools.StorageTool", "format", "-t", "c2hhcmRsZWFzZS10ZXN0cw", "-c", b.file)
	t.Cleanup(b.Kill)
	b.Start()
	return b
}

func (k Kafka) run(t testing.TB, name string, args ...string) {
	cmd := exec.Command(name, args...)
	cmd.Dir = k.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

// Start starts the broker with the logs that it has, and waits until it serves.
func (b *Broker) Start() {
	process := exec.Command("java", "-Xmx1g", "-cp", "@classpath", "kafka.Kafka", b.file)
	process.Dir = b.kafka.dir
	check.OK(b.t, process.Start())
	b.process = process
	ctx, cancel := context.WithTimeout(b.t.Context(), 2*time.Minute)
	defer cancel()
	for broker := b.kafka.Client(b.t).Broker(int(b.id)); ; time.Sleep(200 * time.Millisecond) {
		if _, err := broker.Request(ctx, kmsg.NewPtrMetadataRequest()); err == nil {
			return
		}
		check.OK(b.t, ctx.Err())
	}
}

// Stop lets the broker hand its partitions over, and waits until it has gone.
func (b *Broker) Stop() { b.end(syscall.SIGTERM) }

// Kill ends the broker without warning.
func (b *Broker) Kill() { b.end(os.Kill) }

func (b *Broker) end(signal os.Signal) {
	if b.process != nil {
		check.OK(b.t, b.process.Process.Signal(signal))
		_ = b.process.Wait() // its status is the signal's
		b.process = nil
	}
}
