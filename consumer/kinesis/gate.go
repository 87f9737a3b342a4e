package kinesis

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/schemas"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/aws/smithy-go/transport/http/protocol/awsjson"
)

// An event of up to this size is decoded without asking for room.
const smallEvent = 64 << 10

// An eventGate stands in for the SDK's protocol in one subscription. The SDK decodes
// each event as it arrives, so a worker with many shards would hold a large one for
// each. The gate holds a large event back until the reader has made room for it.
// Events do not pass through it, so an SDK that ignored it would use more memory and lose nothing.
type eventGate struct {
	smithyhttp.ClientProtocol
	// large is given the event's size, and admitted then lets it through.
	large    chan int64
	admitted chan struct{}
	closed   <-chan struct{}
}

func newEventGate(closed <-chan struct{}) *eventGate {
	return &eventGate{
		// The client's own protocol has one event decoder and buffer, which the SDK does
		// not guard: two shards would read each other's bytes.
		ClientProtocol: awsjson.New11(schemas.Kinesis_20131202),
		large:          make(chan int64), admitted: make(chan struct{}, 1), closed: closed,
	}
}

func (g *eventGate) install(o *kinesis.Options) { o.Protocol = g }

func (g *eventGate) DeserializeEventMessage(schema *smithy.Schema, types *smithy.TypeRegistry, stream io.Reader) (smithy.Deserializable, error) {
	var length [4]byte // with which every message begins
	if _, err := io.ReadFull(stream, length[:]); err != nil {
		return nil, err
	}
	if size := int64(binary.BigEndian.Uint32(length[:])); size > smallEvent && !g.await(size) {
		return nil, io.EOF
	}
	return g.ClientProtocol.DeserializeEventMessage(schema, types, io.MultiReader(bytes.NewReader(length[:]), stream))
}

// await reports whether the event was admitted before the subscription was closed.
func (g *eventGate) await(size int64) bool {
	select {
	case g.large <- size:
	case <-g.closed:
		return false
	}
	select {
	case <-g.admitted:
		return true
	case <-g.closed:
		return false
	}
}
