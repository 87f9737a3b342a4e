package consumer

import (
	"encoding/base64"
	"encoding/binary"
	"math/big"

	"github.com/shardlease/shardlease/refresher"
)

// A place is a position in a shard, and within an aggregate.
type place struct {
	position string
	sub      int64
}

func placeOf(c refresher.Checkpoint) place { return place{c.Position, c.SubSequence} }

func (p place) checkpoint() refresher.Checkpoint {
	return refresher.Checkpoint{Position: p.position, SubSequence: p.sub}
}

func (p place) compare(other place) int { return p.checkpoint().Compare(other.checkpoint()) }

// next returns the least place that is after p.
func (p place) next() place { return place{p.position, p.sub + 1} }

// A doneRange says that the records of one leader epoch are done with, from one
// place to another. Unlike a count of records, that stays true when the log is
// compacted, trimmed or truncated.
type doneRange struct {
	from, to place
	epoch    int32
}

// The stored form, which docs/table-format.md describes, is base64 of a version and the ranges.
const (
	rangesVersion = 1
	maxRangeBytes = refresher.MaxDone / 4 * 3
)

// rangesThatFit returns how many ranges can surely be stored, if positions have so many digits.
func rangesThatFit(digits int) int {
	const length, subSequence, epoch = 1, 3, 5
	distance := digits*5/12 + 1 // a decimal digit is just under 5/12 of a byte
	return (maxRangeBytes - 1) / (2*(length+distance+subSequence) + epoch)
}

// encodeRanges leaves out a range that it cannot store, and all after it. That can only cause repeats.
func encodeRanges(ranges []doneRange) string {
	stored := []byte{rangesVersion}
	var w placeWriter
	for _, r := range ranges {
		longer := binary.AppendVarint(stored, int64(r.epoch))
		longer = w.append(longer, r.from)
		longer = w.append(longer, r.to)
		if w.failed || len(longer) > maxRangeBytes {
			break
		}
		stored = longer
	}
	if len(stored) == 1 {
		return ""
	}
	return base64.StdEncoding.EncodeToString(stored)
}

// A placeWriter writes each position as its distance from the one before.
type placeWriter struct {
	previous big.Int
	failed   bool // a position was not a plain decimal number, or was out of order
}

func (w *placeWriter) append(to []byte, p place) []byte {
	position, ok := new(big.Int).SetString(p.position, 10)
	if !ok || position.String() != p.position || position.Cmp(&w.previous) < 0 {
		w.failed = true
		return to
	}
	distance := new(big.Int).Sub(position, &w.previous).Bytes()
	w.previous.Set(position)
	to = binary.AppendUvarint(to, uint64(len(distance)))
	to = append(to, distance...)
	return binary.AppendUvarint(to, uint64(p.sub))
}

// decodeRanges returns nothing for text that is damaged, or of a later version. That can only cause repeats.
func decodeRanges(text string) []doneRange {
	stored, err := base64.StdEncoding.DecodeString(text)
	if err != nil || len(stored) == 0 || stored[0] != rangesVersion {
		return nil
	}
	var ranges []doneRange
	for r := (placeReader{rest: stored[1:]}); len(r.rest) > 0; {
		epoch, size := binary.Varint(r.rest)
		r.skip(size)
		from := r.place()
		to := r.place()
		if r.failed {
			return nil
		}
		ranges = append(ranges, doneRange{from, to, int32(epoch)})
	}
	return ranges
}

// A placeReader reverses a placeWriter.
type placeReader struct {
	rest     []byte
	previous big.Int
	failed   bool
}

func (r *placeReader) place() place {
	length := r.uvarint()
	if length > uint64(min(len(r.rest), refresher.MaxPosition)) {
		r.failed = true
		return place{}
	}
	r.previous.Add(&r.previous, new(big.Int).SetBytes(r.rest[:length]))
	r.rest = r.rest[length:]
	return place{r.previous.String(), int64(r.uvarint())}
}

func (r *placeReader) uvarint() uint64 {
	value, size := binary.Uvarint(r.rest)
	r.skip(size)
	return value
}

// skip passes a varint, given the size that package binary reported for it.
func (r *placeReader) skip(size int) {
	r.failed = r.failed || size <= 0
	r.rest = r.rest[max(size, 0):]
}
