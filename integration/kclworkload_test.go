//go:build linux && interop && bench

package integration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/smithy-go/encoding/cbor"

	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// megabytes returns a size from /proc/PID/status.
func (p *process) megabytes(field string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	check.OK(p, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	kb, err := strconv.Atoi(strings.Fields(rest)[0])
	check.OK(p, err)
	return kb * 1024 / 1e6
}

// jvm returns the options of a worker that has a machine to itself.
func (who contender) jvm() string {
	if who.flags == nil {
		return ""
	}
	return "-Xmx256m -XX:+UseSerialGC"
}

// One at a time, since starting a JVM takes both cores. A restart under the same id is KCL's best case.
func TestBenchKCLStart(t *testing.T) {
	shared := newCluster(t, 24)
	shared.repeat(250*time.Millisecond, func() error { return shared.put([]byte("data")) })
	for _, who := range contenders {
		t.Run(who.name, func(t *testing.T) {
			e := enter(t, shared, who, who.jvm())
			var p *process
			first := func() time.Duration {
				start := time.Now()
				p = e.start("w", e.flags...)
				return e.until("a record", start, 1, func(delivery) bool { return true })
			}
			e.row("First record of a new application", bench.Seconds(first()))
			time.Sleep(20 * time.Second)
			e.row("Resident memory, 24 quiet shards", fmt.Sprint(p.megabytes("VmRSS"), " MB"))
			var restarts []time.Duration
			for range 3 {
				p.drain()
				restarts = append(restarts, first())
			}
			e.row("First record after a restart, mean / worst", bench.MeanWorst(restarts))
		})
	}
}

// A backlog answers every GetRecords with new records, and passes other calls on.
// It speaks CBOR to Java, as Kinesis would: that is cheaper to decode than JSON.
type backlog struct {
	http.Handler
	data    []byte
	perPage int
	served  atomic.Int64
	pages   sync.Map
}

const pageMark = "77777777777777777777"

func (b *backlog) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".GetRecords") {
		b.Handler.ServeHTTP(w, r)
		return
	}
	var request struct{ Limit int }
	_ = json.NewDecoder(r.Body).Decode(&request) // KCL's, in CBOR, is more than a page
	n, kind := min(cmp.Or(request.Limit, b.perPage), b.perPage), r.Header.Get("Content-Type")
	page, made := b.pages.Load(n)
	if !made {
		page = b.page(n, strings.Contains(kind, "cbor"))
		b.pages.Store(n, page)
	}
	reply := bytes.ReplaceAll(page.([]byte), []byte(pageMark), fmt.Appendf(nil, "%020d", b.served.Add(int64(n))))
	w.Header().Set("Content-Type", kind)
	w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	_, _ = w.Write(reply) // the client may have been killed
}

func (b *backlog) page(n int, binary bool) []byte {
	var list cbor.List
	var texts []string
	data, _ := json.Marshal(b.data)
	for i := range n {
		position := fmt.Sprintf("4959%s%032d", pageMark, i)
		list = append(list, cbor.Map{
			"ApproximateArrivalTimestamp": cbor.Uint(time.Now().UnixMilli()), "Data": cbor.Slice(b.data),
			"PartitionKey": cbor.String("customer-0123456789"), "SequenceNumber": cbor.String(position),
		})
		texts = append(texts, fmt.Sprintf(`{"ApproximateArrivalTimestamp":%d.123,"Data":%s,"PartitionKey":"customer-0123456789","SequenceNumber":%q}`, time.Now().Unix(), data, position))
	}
	if binary {
		return cbor.Encode(cbor.Map{"MillisBehindLatest": cbor.Uint(60000), "NextShardIterator": cbor.String("i"), "Records": list})
	}
	return []byte(`{"MillisBehindLatest":60000,"NextShardIterator":"i","Records":[` + strings.Join(texts, ",") + "]}")
}

// Handlers do nothing. A reply holds a second of a full shard, and the JVMs have a minute to warm up.
func TestBenchKCLThroughput(t *testing.T) {
	shared := newCluster(t, 8)
	server, err := url.Parse(shared.kinesisURL)
	check.OK(t, err)
	for _, size := range []int{100, 1000} {
		sideBySide(t, shared, contenders, func(e *entry) {
			stream := &backlog{Handler: httputil.NewSingleHostReverseProxy(server), data: text(size), perPage: 1000}
			front := httptest.NewServer(stream)
			e.Cleanup(front.Close)
			e.env = testserver.Env(e.dynamoURL, front.URL)
			if e.line == "" {
				e.as("library")
			} else {
				e.command = e.javaCommand(e.line, e.jvm())
				if e.flags != nil {
					e.flags = append(slices.Clone(e.flags), "--poll-millis", "200")
				}
				e.flags = append(e.flags, "--quiet", "true", "--cbor", "true")
			}
			p := e.join()
			e.awaitJava("records", func() bool { return stream.served.Load() > 10_000 })
			time.Sleep(time.Minute)
			served, used := stream.served.Load(), p.cpu()
			time.Sleep(20 * time.Second)
			records := float64(stream.served.Load() - served)
			e.row(fmt.Sprintf("Records of %d B for each CPU second", size),
				fmt.Sprintf("%.0f, at %.0f a second and a peak of %d MB", records/(p.cpu()-used).Seconds(), records/20, p.megabytes("VmHWM")))
		})
	}
}
