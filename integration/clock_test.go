//go:build unix

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// skewedBinary builds the command with every time.Now of this module replaced.
func skewedBinary(t *testing.T) string {
	root, err := filepath.Abs("..")
	check.OK(t, err)
	files, err := exec.Command("go", "list", "-deps", "-f",
		`{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`, "../cmd/shardlease").Output()
	check.OK(t, err)
	dir := t.TempDir()
	replace := map[string]string{filepath.Join(root, "internal/wallclock/wallclock.go"): filepath.Join(root, "integration/testdata/wallclock.go")}
	for line := range strings.Lines(string(files)) {
		file := strings.TrimSpace(line)
		if file == "" {
			continue
		}
		source, err := os.ReadFile(file)
		check.OK(t, err)
		if text := string(source); strings.Contains(text, "time.Now()") {
			text = strings.Replace(text, "import (", "import (\n\"github.com/shardlease/shardlease/internal/wallclock\"", 1)
			replace[file] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
			check.OK(t, os.WriteFile(replace[file], []byte(strings.ReplaceAll(text, "time.Now()", "wallclock.Now()")+"var _ time.Time\n"), 0o600))
		}
	}
	check.Equal(t, "the renewer's clock is replaced", replace[filepath.Join(root, "internal/term/term.go")] != "", true)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	check.OK(t, err)
	check.OK(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	check.OK(t, compile(dir, "-overlay", filepath.Join(dir, "overlay.json")))
	return filepath.Join(dir, "shardlease")
}

func TestWallClocksChangeNothing(t *testing.T) {
	command := skewedBinary(t)
	t.Parallel()
	c := newCluster(t, 6)
	c.command = command
	env, dir := c.env, t.TempDir()
	setClock := func(id, skew string) {
		check.OK(t, os.WriteFile(filepath.Join(dir, "new"), []byte(skew), 0o600))
		check.OK(t, os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, id)))
	}
	stopProducing := c.produce()
	workers := map[string]*process{}
	for id, skew := range map[string]string{"ahead": "10m", "behind": "-10m", "right": "0s"} {
		setClock(id, skew)
		c.env = append(slices.Clone(env), "WALLCLOCK="+filepath.Join(dir, id))
		workers[id] = c.start(id)
	}
	c.awaitCounts(2, 2, 2)
	before := c.owners()
	setClock("right", "10m")
	setClock("ahead", "-10m")
	time.Sleep(12 * time.Second)
	check.Equal(t, "owners", c.owners(), before)
	check.Equal(t, "repeats", c.awaitCaughtUp(), 0)
	for _, w := range workers {
		check.Equal(t, "trouble in the log", strings.Contains(w.log(), "WARN") || strings.Contains(w.log(), "ERROR"), false)
	}

	// Nor does a clock that goes back keep a dead worker alive.
	workers["ahead"].kill()
	time.Sleep(2 * time.Second)
	setClock("right", "-10m")
	setClock("behind", "-20m")
	c.awaitCounts(3, 3)
	stopProducing()
	c.awaitCaughtUp()
}
