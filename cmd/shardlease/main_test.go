package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDemoLosesNothingAndRepeatsOnlyAfterTheCrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		root, start := newRoot(), time.Now()
		root.SetArgs([]string{"demo"})
		root.SetOut(&out)
		check.OK(t, root.ExecuteContext(t.Context()))
		check.Contains(t, out.String(), "(0 in the joins and the drain", "records lost      0\n", "longest pause")
		counts := regexp.MustCompile(`records (?:written|handled) +([1-9]\d+)`).FindAllStringSubmatch(out.String(), -1)
		check.Equal(t, "handled", counts[1][1], counts[0][1])
		check.Equal(t, "length", time.Since(start).Round(2*time.Second), 20*time.Second)
	})
}

func TestLines(t *testing.T) {
	at := time.Date(2027, 1, 2, 4, 4, 5, 6e6, time.FixedZone("", 3600))
	for data, want := range map[string]string{
		"":                   `"data":""`,
		"<é> \"q\"\n":        `"data":"<é> \"q\"\n"`,
		"\x1b[2J\x7f\u009b£": `"data":"\u001b[2J\u007f\u009b£"`,
		"\xff\x00":           `"data_base64":"/wA="`,
	} {
		var out bytes.Buffer
		batch := consumer.Batch{Shard: &consumer.Shard{Stream: "s", ID: "x"}, Records: []consumer.Record{{Position: "1", Key: "k", Time: at, Data: []byte(data)}}}
		check.OK(t, newLineWriter(&out, jsonLines, nil).write(t.Context(), batch))
		check.Equal(t, "line", out.String(), `{"stream":"s","shard":"x","position":"1","key":"k","time":"2027-01-02T03:04:05.006Z",`+want+"}\n")
	}
}

func TestTimestampThatIsNoDateIsPrintedAsItsNumber(t *testing.T) {
	line := jsonLines(&consumer.Shard{})
	timeOf := func(millis int64) string {
		printed := line(nil, &consumer.Record{Time: time.UnixMilli(millis)})
		check.Equal(t, "valid JSON", json.Valid(printed), true)
		_, rest, _ := strings.Cut(string(printed), `"time":`)
		return strings.TrimSuffix(rest, `,"data":null}`+"\n")
	}
	for _, millis := range []int64{-1, 253402300800000, 1798859045006007, 1798859045006007008, math.MaxInt64, -62135596800001, math.MinInt64} {
		check.Equal(t, "time", timeOf(millis), fmt.Sprint(`null,"timestamp":`, millis))
	}
	for millis, want := range map[int64]string{
		0: `"1970-01-01T00:00:00Z"`, -2: `"1969-12-31T23:59:59.998Z"`, 253402300799999: `"9999-12-31T23:59:59.999Z"`,
	} {
		check.Equal(t, "time", timeOf(millis), want)
	}
}

func TestRawLinesAreAsTheyCameExceptOnATerminal(t *testing.T) {
	batch := consumer.Batch{Records: []consumer.Record{{Data: []byte("é")}, {Data: []byte("\x1b[2J\xff")}}}
	printed := func(format format) string {
		var out bytes.Buffer
		check.OK(t, newLineWriter(&out, format, nil).write(t.Context(), batch))
		return out.String()
	}
	check.Equal(t, "in a pipe", printed(rawLines), "é\n\x1b[2J\xff\n")
	check.Equal(t, "on a terminal", printed(terminalLines), "é\n"+`"\x1b[2J\xff"`+"\n")
}

type failsOnce struct{ writes int }

var errFull = errors.New("disk full")

func (f *failsOnce) Write(p []byte) (int, error) {
	if f.writes++; f.writes == 1 {
		return len(p) / 2, errFull
	}
	return len(p), nil
}

func TestNothingIsWrittenAfterAFailedWriteOrALostShard(t *testing.T) {
	batch := consumer.Batch{Records: make([]consumer.Record, 1)}
	ctx, stop := context.WithCancel(t.Context())
	out := &failsOnce{}
	w := newLineWriter(out, rawLines, stop)
	check.Is(t, w.write(t.Context(), batch), errFull)
	check.Is(t, w.write(t.Context(), batch), errFull)
	check.Is(t, newLineWriter(out, rawLines, nil).write(ctx, batch), context.Canceled)
	check.Equal(t, "writes", out.writes, 1)
}
