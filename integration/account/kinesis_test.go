//go:build unix

package account

import (
	"bytes"
	"crypto/md5"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

const (
	// Creation outlasts settleTime, so that a run which is cut short meets a stream that cannot be deleted yet.
	creationTime = settleTime + time.Second
	splitTime    = time.Second
)

// A kinesisAccount gives fakekinesis what the account test needs besides reading: one stream
// can be created, written to, split and deleted.
type kinesisAccount struct {
	fake *fakekinesis.Account

	mu     sync.Mutex
	name   string // "" while there is no stream
	stream *fakekinesis.Stream
	// The stream has the status busy until ready, and is then active.
	busy  string
	ready time.Time
	// shardOf holds the open shard for each value of the first byte of a key's hash.
	shardOf [256]string
	shards  int
}

func newKinesisAccount() *kinesisAccount {
	return &kinesisAccount{fake: fakekinesis.NewAccount(fakekinesis.Region, fakekinesis.AccountID)}
}

type kinesisRequest struct {
	StreamName, ShardToSplit string
	ShardCount               int
	EnforceConsumerDeletion  bool
	Records                  []struct {
		PartitionKey string
		Data         []byte
	}
}

func operationOf(r *http.Request) string {
	_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	return operation
}

func (a *kinesisAccount) exists() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.name != ""
}

func (a *kinesisAccount) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	a.mu.Lock()
	status, reply := a.answer(r, body)
	a.mu.Unlock()

	if status == 0 {
		a.fake.ServeHTTP(w, r)
		return
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, reply) // the client may have gone
}

// answer returns status 0 for a call that fakekinesis serves as it is.
func (a *kinesisAccount) answer(r *http.Request, body []byte) (status int, reply string) {
	var request kinesisRequest
	if err := json.Unmarshal(body, &request); err != nil {
		return testserver.Fault("SerializationException")
	}
	operation := operationOf(r)
	if operation == "CreateStream" {
		return a.create(request)
	}
	if a.name == "" || request.StreamName != "" && request.StreamName != a.name {
		return testserver.Fault(notFound)
	}
	switch operation {
	case "DescribeStreamSummary":
		return a.describe(r)
	case "PutRecords":
		return a.put(request)
	case "SplitShard":
		return a.split(request)
	case "DeleteStream":
		return a.delete(request)
	}
	return 0, ""
}

func (a *kinesisAccount) status() string {
	if time.Now().Before(a.ready) {
		return a.busy
	}
	return "ACTIVE"
}

func (a *kinesisAccount) create(r kinesisRequest) (int, string) {
	if a.name != "" {
		return testserver.Fault("ResourceInUseException")
	}
	a.name, a.stream, a.shards = r.StreamName, a.fake.NewStream(r.StreamName, r.ShardCount), r.ShardCount
	a.busy, a.ready = "CREATING", time.Now().Add(creationTime)
	for hash := range a.shardOf {
		a.shardOf[hash] = strconv.Itoa(hash * r.ShardCount / len(a.shardOf))
	}
	return http.StatusOK, "{}"
}

func (a *kinesisAccount) describe(r *http.Request) (int, string) {
	recorded := httptest.NewRecorder()
	a.fake.ServeHTTP(recorded, r)
	var reply struct{ StreamDescriptionSummary map[string]json.RawMessage }
	err := json.Unmarshal(recorded.Body.Bytes(), &reply)
	if err != nil || recorded.Code != http.StatusOK {
		return recorded.Code, recorded.Body.String()
	}
	reply.StreamDescriptionSummary["StreamStatus"] = json.RawMessage(strconv.Quote(a.status()))
	text, _ := json.Marshal(reply) // it was JSON before
	return http.StatusOK, string(text)
}

// put refuses the last record of each call, as Kinesis may refuse any.
func (a *kinesisAccount) put(r kinesisRequest) (int, string) {
	if a.status() == "CREATING" {
		return testserver.Fault(notFound)
	}
	accepted := r.Records[:len(r.Records)-1]
	for _, record := range accepted {
		a.stream.Put(a.shardOf[md5.Sum([]byte(record.PartitionKey))[0]], record.Data)
	}
	results := strings.Repeat("{},", len(accepted)) + `{"ErrorCode":"InternalFailure"}`
	return http.StatusOK, `{"FailedRecordCount":1,"Records":[` + results + `]}`
}

// split always halves the shard, since the hash ranges that fakekinesis lists mean nothing.
func (a *kinesisAccount) split(r kinesisRequest) (int, string) {
	if a.status() != "ACTIVE" {
		return testserver.Fault("ResourceInUseException")
	}
	var hashes []int
	for hash, shard := range a.shardOf {
		if shard == r.ShardToSplit {
			hashes = append(hashes, hash)
		}
	}
	if len(hashes) == 0 {
		return testserver.Fault("InvalidArgumentException")
	}
	children := []string{strconv.Itoa(a.shards), strconv.Itoa(a.shards + 1)}
	a.shards += len(children)
	for i, hash := range hashes {
		a.shardOf[hash] = children[i*len(children)/len(hashes)]
	}
	a.stream.Split(r.ShardToSplit, children[0], children[1])
	a.busy, a.ready = "UPDATING", time.Now().Add(splitTime)
	return http.StatusOK, "{}"
}

func (a *kinesisAccount) delete(r kinesisRequest) (int, string) {
	consumerInTheWay := a.stream.Registrations() > 0 && !r.EnforceConsumerDeletion
	if a.status() != "ACTIVE" || consumerInTheWay {
		return testserver.Fault("ResourceInUseException")
	}
	a.name = ""
	return http.StatusOK, "{}"
}
