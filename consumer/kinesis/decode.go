package kinesis

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/schemas"
	kinesistypes "github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/aws/smithy-go/transport/http/protocol/awsjson"
	"github.com/go-faster/jx"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
)

const (
	// The JSON of the largest reply takes about this much.
	maxBody = 16 << 20
	// A reply is in memory twice while it is decoded.
	replyCopies = 2
	// A reply that is larger than expected waits this long for room, and is then dropped.
	replyPatience = 100 * time.Millisecond
	maxPooledBody = 4 << 20
)

var (
	jsonProtocol = awsjson.New11(schemas.Kinesis_20131202)
	bodies       = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// A recordsDecoder stands in for the SDK's protocol in one GetRecords call,
// where nearly all of a consumer's time goes. It decodes straight into records
// that share a few allocations, and leaves requests and errors to the SDK.
type recordsDecoder struct {
	smithyhttp.ClientProtocol
	allowed *allowance.Allowance
	records []consumer.Record
	// bodySize is that of the reply, or a guess at it, even if it was not read.
	bodySize int64

	data []byte
	text strings.Builder
}

func (r *recordsDecoder) install(o *kinesis.Options) { r.ClientProtocol, o.Protocol = jsonProtocol, r }

func (r *recordsDecoder) DeserializeResponse(
	ctx context.Context, schema *smithy.OperationSchema, types *smithy.TypeRegistry, resp *smithyhttp.Response, out smithy.Deserializable,
) error {
	if resp.StatusCode != http.StatusOK {
		return r.ClientProtocol.DeserializeResponse(ctx, schema, types, resp, out)
	}
	body := bodies.Get().(*bytes.Buffer)
	defer recycle(body)
	err := r.readBody(ctx, resp, body)
	if err == nil {
		err = r.decode(body.Bytes(), out.(*kinesis.GetRecordsOutput))
	}
	if err != nil {
		r.records = nil // a middleware may put a reply of its own in the error's place
		return &smithy.DeserializationError{Err: err}
	}
	return nil
}

// readBody reads no more of a reply than there is room for.
func (r *recordsDecoder) readBody(ctx context.Context, resp *smithyhttp.Response, body *bytes.Buffer) error {
	// A reply of unknown length is read as far as there is room, which is doubled whenever it goes on.
	size := resp.ContentLength
	if size < 0 {
		size = max(r.allowed.Covered()/replyCopies, bytes.MinRead)
	}
	for {
		r.bodySize = min(size, maxBody)
		if err := r.allowed.Cover(ctx, replyCopies*r.bodySize, replyPatience); err != nil {
			_ = resp.Body.Close() // or the SDK would download the rest
			return err
		}
		if resp.ContentLength >= 0 || size >= maxBody {
			break
		}
		_, err := io.CopyN(body, resp.Body, size-int64(body.Len()))
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		size *= 2
	}
	body.Grow(max(int(r.bodySize)-body.Len(), 0) + bytes.MinRead)
	_, err := body.ReadFrom(resp.Body)
	return err
}

// recycle keeps no large buffer, or in time every shard's small replies would be read into one.
func recycle(body *bytes.Buffer) {
	if body.Cap() <= maxPooledBody {
		body.Reset()
		bodies.Put(body)
	}
}

func (r *recordsDecoder) decode(body []byte, out *kinesis.GetRecordsOutput) error {
	// These are only estimates, to spare most of the growing.
	count := bytes.Count(body[:min(len(body), 1<<15)], []byte(`"Data"`)) * (len(body)>>15 + 1)
	r.records = make([]consumer.Record, 0, min(count, maxRecords))
	r.data = make([]byte, 0, max(len(body)-100*min(count, maxRecords), 0)/4*3)
	return fields(jx.DecodeBytes(body), func(d *jx.Decoder, name []byte) (err error) {
		switch string(name) {
		case "Records":
			return d.Arr(r.record)
		case "NextShardIterator":
			out.NextShardIterator = new(string)
			*out.NextShardIterator, err = d.Str()
		case "MillisBehindLatest":
			out.MillisBehindLatest = new(int64)
			*out.MillisBehindLatest, err = d.Int64()
		case "ChildShards":
			var text jx.Raw
			if text, err = d.Raw(); err == nil {
				err = json.Unmarshal(text, &out.ChildShards) // the SDK's fields are named as the JSON's are
			}
		default:
			return d.Skip()
		}
		return err
	})
}

func (r *recordsDecoder) record(d *jx.Decoder) error {
	r.records = append(r.records, consumer.Record{})
	record := &r.records[len(r.records)-1]
	return fields(d, func(d *jx.Decoder, name []byte) (err error) {
		switch string(name) {
		case "Data":
			start := len(r.data)
			if r.data, err = d.Base64Append(r.data); err == nil {
				record.Data = r.data[start:len(r.data):len(r.data)]
			}
		case "SequenceNumber":
			record.Position, err = r.string(d)
		case "PartitionKey":
			record.Key, err = r.string(d)
		case "ApproximateArrivalTimestamp":
			var seconds float64
			seconds, err = d.Float64()
			record.Time = time.UnixMilli(int64(math.Round(seconds * 1000))).UTC()
		default:
			return d.Skip()
		}
		return err
	})
}

// string shares small allocations. A checkpoint keeps its position's alive.
func (r *recordsDecoder) string(d *jx.Decoder) (string, error) {
	value, err := d.StrBytes()
	if r.text.Cap()-r.text.Len() < len(value) {
		r.text.Reset()
		r.text.Grow(max(len(value), min(64*cap(r.records), 4096)))
	}
	start := r.text.Len()
	r.text.Write(value)
	return r.text.String()[start:], err
}

// recordsOf converts records that the SDK has decoded.
func recordsOf(decoded []kinesistypes.Record) []consumer.Record {
	records := make([]consumer.Record, len(decoded))
	for i, r := range decoded {
		records[i] = consumer.Record{
			Position: aws.ToString(r.SequenceNumber), Key: aws.ToString(r.PartitionKey),
			Time: aws.ToTime(r.ApproximateArrivalTimestamp), Data: r.Data,
		}
	}
	return records
}

// fields calls decode for each member of an object that is not null.
func fields(d *jx.Decoder, decode func(d *jx.Decoder, name []byte) error) error {
	return d.ObjBytes(func(d *jx.Decoder, name []byte) error {
		if d.Next() == jx.Null {
			return d.Null()
		}
		return decode(d, name)
	})
}
