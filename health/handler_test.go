package health_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

type worker struct{ *health.Board }

func (w worker) Health() []health.Problem { return w.Problems() }
func (worker) Ready() bool                { return true }
func (worker) Live() bool                 { return true }

func TestReplyIsShortAndHoldsNoControlCharacter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := worker{health.NewBoard(zap.NewNop())}
		for i := range 1000 {
			w.Report("unowned", fmt.Sprintf("k%03d", i), errors.New("no room"))
		}
		w.Report("stuck", "z\x1b[2J", errors.New("two\nlines"))
		reply := httptest.NewRecorder()
		health.Handler(w).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
		lines := strings.Split(reply.Body.String(), "\n")
		check.Equal(t, "first lines", lines[:2], []string{"unhealthy", "lease k000, for 0s: unowned: no room"})
		check.Equal(t, "last lines", lines[21:], []string{`lease "z\x1b[2J", for 0s: stuck: "two\nlines"`, "980 more leases: unowned", ""})
	})
}
