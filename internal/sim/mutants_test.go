package sim

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

var runMutants = flag.Bool("mutants", false, "run the simulation against each broken rule")

// A mutant is the engine with one of its rules broken. The edits reach the
// compiler through an overlay, so the production code has no trace of them.
type mutant struct {
	rule     string
	caughtBy string // matches the failure that it should cause
	edits    []edit
}

type edit struct{ file, old, new string }

var mutants = []mutant{
	{"a write id alone is no proof", "fenced writes|one holder", []edit{
		{"refresher/handle.go", "v.lease.WriteID == stored.WriteID && v.lease.SameVersion(stored)", "v.lease.WriteID == stored.WriteID"},
		{"refresher/handle.go", "	return landed, nil\n", "	h.unanswered[landed].lease = stored\n	return landed, nil\n"},
	}},
	{"a deadline counts from the attempt that landed", "one holder", []edit{
		{"refresher/handle.go", "h.adopt(h.unanswered[landed])", "h.adopt(version{lease: h.unanswered[landed].lease, sent: time.Now()})"},
	}},
	{"a key that can return keeps its row", "fenced writes|linearizability", []edit{
		{"taker/keys.go", "Handle(lease).SetRetired(ctx, false)", "Handle(lease).Delete(ctx)"},
	}},
	{"a join is never sent twice", "ended is final", []edit{
		{"renewer/join.go", "	r.identity.Join++\n", ""},
		{"renewer/join.go", "	r.joinedBefore, r.rivals =", "	r.identity.Join++\n	r.joinedBefore, r.rivals ="},
		{"renewer/join.go", "	row, err := r.roster.Create(", "	if old, err := r.roster.Get(ctx, r.identity.Key()); err == nil && old.Counter >= 0 {\n		r.identity.Join++\n	}\n	row, err := r.roster.Create("},
	}},
	{"a lease renewed by itself has its own deadline", "one holder", []edit{
		{"renewer/take.go", "until = r.cfg.deadline(sent)", ""},
	}},
	{"the leader publishes the total", "even and still|nothing stuck", []edit{
		{"taker/view.go", "if lead.Leads {", "if false {"},
	}},
	{"a holder gives only to an asker below its share", "even and still", []edit{
		{"taker/shares.go", "n < need && len(grants) < surplus", "(n < need || len(grants) < surplus || true)"},
	}},
	{"wants are planned again", "even and still|nothing stuck", []edit{
		{"taker/seek.go", "	case !needy && !asking:", "	case !needy || asking:"},
	}},
	{"the context ends before the release", "one holder|planned moves", []edit{
		{"coordinator/run.go", "	told := time.Now()\n", "	told := time.Now()\n	r.release(told)\n"},
		{"coordinator/run.go", "	cancel(ErrHandedOver)\n	r.release(told)\n}", "}"},
		{"renewer/release.go", "	h := tenure.holding\n", "	h := tenure.holding\n	_ = h.handle.Release(ctx, h.in.key, parting)\n"},
	}},
	{"a lease that its asker leaves lying is taken back", "planned moves", []edit{
		{"taker/give.go", "			t.takeBack(ctx, grant)\n", ""},
	}},
	{"a worker that cannot take stands aside", "nothing stuck", []edit{
		{"taker/poll.go", "w.Full = full", "w.Full = full && false"},
	}},
	{"workers pause for a reset", "reset|one holder", []edit{
		{"taker/requests.go", `case roster.Reset() == "":`, "case true:"},
	}},
	{"a drained worker stands by", "even and still", []edit{
		{"taker/poll.go", "			t.standBy()\n", ""},
	}},
	{"leases are allotted to pools", "even and still", []edit{
		{"taker/allot.go", "	settle(lots)\n", ""},
	}},
	{"a child waits for its other parent", "no loss", []edit{
		{"taker/children.go", "case err != nil || !parent.Finished():", "case err != nil || parent.Key == \"\":"},
	}},
	{"the store compares the counter", "linearizability|fenced writes", []edit{
		{"refresher/memory/memory.go", "!ok || !old.SameVersion(stored)", "!ok || old.Owner != stored.Owner"},
	}},
}

// Without -mutants this only checks that the edits still apply.
func TestMutants(t *testing.T) { hunt(t, "TestSimulation", mutants) }

func hunt(t *testing.T, simulation string, mutants []mutant) {
	for _, m := range mutants {
		t.Run(m.rule, func(t *testing.T) {
			overlay := m.overlay(t)
			if !*runMutants {
				return
			}
			cmd := exec.Command("go", "test", "-overlay", overlay, "-vet=off", "-failfast", "-timeout=0", "-run="+simulation, ".", "-runs=3000")
			out, _ := cmd.CombinedOutput()
			seed := regexp.MustCompile(`FAIL: ` + simulation + `/(seed=\d+)`).FindSubmatch(out)
			failure := regexp.MustCompile(`\.go:\d+: ((` + m.caughtBy + `).*)`).FindSubmatch(out)
			if seed == nil || failure == nil {
				t.Fatalf("not caught as expected:\n%.2000s", out)
			}
			t.Logf("%s: %.150s", seed[1], failure[1])
		})
	}
}

func (m mutant) overlay(t *testing.T) string {
	dir, replace := t.TempDir(), map[string]string{}
	for _, e := range m.edits {
		original, err := filepath.Abs(filepath.Join("..", "..", e.file))
		check.OK(t, err)
		from := original
		if replace[original] != "" {
			from = replace[original]
		}
		source, err := os.ReadFile(from)
		check.OK(t, err)
		check.Equal(t, "places where "+e.file+" has "+e.old, strings.Count(string(source), e.old), 1)
		replace[original] = filepath.Join(dir, strings.ReplaceAll(e.file, "/", "_"))
		check.OK(t, os.WriteFile(replace[original], []byte(strings.Replace(string(source), e.old, e.new, 1)), 0o600))
	}
	text, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	check.OK(t, err)
	path := filepath.Join(dir, "overlay.json")
	check.OK(t, os.WriteFile(path, text, 0o600))
	return path
}
