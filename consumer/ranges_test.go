package consumer

import (
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func between(from, to string, epoch int32) doneRange {
	return doneRange{place{position: from}, place{position: to}, epoch}
}

// This text is version 1. Every later release must read it as it is here.
func TestStoredRanges(t *testing.T) {
	ranges := []doneRange{between("0", "300", -1), {place{"300", 2}, place{"49590338271490256608559692538361571095921575989136588898", 130}, 7}}
	const stored = "AQEAAAIBLAAOAAIYAgW/TlwmAAAAAGdkihcABcGB7p////82ggE="
	check.Equal(t, "text", encodeRanges(ranges), stored)
	check.Equal(t, "ranges", decodeRanges(stored), ranges)
}

func TestAsManyRangesAsAreSaidToFitReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, digits := range []int{6, 19, 56, 129} {
		ranges := make([]doneRange, rangesThatFit(digits))
		largest, _ := new(big.Int).SetString(strings.Repeat("9", digits), 10)
		step, position := largest.Div(largest, big.NewInt(int64(2*len(ranges)))), new(big.Int)
		next := func() place { return place{position.Add(position, step).String(), 1<<21 - 1 - random.Int64N(100)} }
		for i := range ranges {
			ranges[i] = doneRange{next(), next(), math.MaxInt32}
		}
		text := encodeRanges(ranges)
		check.OK(t, refresher.Progress{Done: text}.Check())
		check.Equal(t, "ranges", decodeRanges(text), ranges)
	}
}

func TestRangesThatCannotBeStoredAreLeftOut(t *testing.T) {
	first := between("5", "6", 0)
	for _, bad := range []doneRange{between("x", "9", 0), between("08", "9", 0), between("3", "9", 0), between("8", "", 0)} {
		check.Equal(t, "ranges", decodeRanges(encodeRanges([]doneRange{first, bad, between("20", "21", 0)})), []doneRange{first})
	}
	var many []doneRange
	for i := range 50_000 {
		many = append(many, between(strconv.Itoa(2*i), strconv.Itoa(2*i), 0))
	}
	stored := decodeRanges(encodeRanges(many))
	check.Equal(t, "the first of too many", stored, many[:len(stored)])
	check.Equal(t, "most of the room is used", len(stored) > 20_000 && len(stored) < len(many), true)
	for _, damaged := range []string{"not base64", "Ag==", "AQE=", "AQH/", encodeRanges(many[:3])[:12]} {
		check.Equal(t, "ranges of "+damaged, decodeRanges(damaged), nil)
	}
}

func TestRecordIsSkippedOnlyIfWhollyInsideARangeOfItsEpoch(t *testing.T) {
	stored := refresher.Progress{Done: encodeRanges([]doneRange{between("3", "5", 1), {place{"7", 2}, place{"8", 9}, 1}})}
	record := func(position string, sub int64, epoch int32) Record {
		return Record{Position: position, SubSequence: sub, Epoch: epoch}
	}
	for name, test := range map[string]struct {
		lost    bool
		records []Record
		skipped string
	}{
		"compacted":        {false, []Record{record("2", 0, 1), record("4", 0, 1), record("6", 0, 1), record("9", 0, 1)}, "-+--"},
		"truncated":        {false, []Record{record("3", 0, 1), record("4", 0, 2), record("5", 0, 2)}, "+--"},
		"after lost data":  {true, []Record{record("3", 0, 1)}, "-"},
		"unpacked":         {false, []Record{record("7", 0, 1), record("7", 1, 1), record("7", 2, 1), record("7", 3, 1)}, "--++"},
		"whole aggregates": {false, []Record{record("7", 3, 1), record("8", 9, 1)}, "-+"},
	} {
		l := newLedger(stored, false)
		if test.lost {
			l.lose()
		}
		l.number(test.records)
		skipped := ""
		for _, r := range test.records {
			skipped += map[bool]string{false: "-", true: "+"}[l.done.has(r.ordinal)]
		}
		check.Equal(t, name, skipped, test.skipped)
	}
}

func TestRangesSpanNoChangeOfEpochAndNoLoss(t *testing.T) {
	l := newLedger(refresher.Progress{}, false)
	records := []Record{{Position: "1"}, {Position: "2"}, {Position: "3"}, {Position: "4", Epoch: 2}}
	l.number(records)
	l.ack(records[1:])
	check.Equal(t, "ranges", l.ranges(), []doneRange{between("2", "3", 0), between("4", "4", 2)})

	// The log is cut back to record 1, which is not done with.
	l.lose()
	l.pass(refresher.Checkpoint{Position: "1"})
	check.Equal(t, "ranges", l.ranges(), nil)
	records = []Record{{Position: "2"}}
	l.number(records)
	l.ack(records)
	check.Equal(t, "ranges", l.ranges(), []doneRange{{place{"1", 1}, place{"2", 0}, 0}})
}

func TestRecordThatWasDroppedCannotStandForTheOneThatHasItsOrdinal(t *testing.T) {
	l := newLedger(refresher.Progress{}, true)
	old := []Record{{Position: "1"}, {Position: "2"}, {Position: "3"}}
	l.number(old)
	l.rewind(1, old[0].Checkpoint())
	l.number([]Record{{Position: "3"}, {Position: "4"}})
	check.Is(t, l.ackThrough(&old[2]), errDropped)
	check.Equal(t, "a foreign record", l.ack(old), nil)
	check.Equal(t, "records that are done with", l.done.size(), 1)
}
