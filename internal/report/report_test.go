package report

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestLargeReportFitsAndUnderstatesNoLag(t *testing.T) {
	var problems []health.Problem
	lags := map[string]time.Duration{}
	for i := range 10_000 {
		key := fmt.Sprintf("orders/shardId-%012d", i)
		lags[key] = time.Duration(i) * 700 * time.Millisecond
		problems = append(problems, health.Problem{Key: key, What: "failing", Err: errors.New(strings.Repeat("é\xff", 999) + key)})
	}
	problems = append(problems, health.Problem{What: "worker", Err: errors.New("cause"), Since: time.Now()})
	fields := Fields(problems, lags, 1)
	if size := len(fields[field]); size > maxBytes || size < maxBytes/2 {
		t.Fatalf("the report takes %d bytes", size)
	}
	r := Parse(fields)
	check.Equal(t, "first problem", r.Problems[0].String(), "worker: cause")
	listed := 1
	for _, p := range r.Problems {
		listed += len(p.Keys)
		if p.Cause != "" && len(p.Keys) > 1 {
			t.Errorf("one cause is given for %d keys", len(p.Keys))
		}
	}
	check.Equal(t, "problems accounted for", listed+r.Omitted, len(problems))
	for key, lag := range lags {
		shown, exact := r.Lags[key]
		if !exact {
			shown = r.OtherLags
		}
		if float64(shown) < lag.Seconds() || exact && float64(shown) > 1.1*lag.Seconds() {
			t.Fatalf("a lag of %v is shown as %d s", lag, shown)
		}
	}
}

func TestUnreadableReportIsAProblem(t *testing.T) {
	check.Contains(t, Parse(map[string]string{field: "{"}).Problems[0].String(), "unreadable report")
	check.Equal(t, "no report", Parse(Fields(nil, nil, 0)), Report{})
}
