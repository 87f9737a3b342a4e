//go:build unix

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

var buildDir string

// roles are programs on the library, which the test binary runs when started as one.
var roles = map[string]func() error{"counter": runCounter}

func TestMain(m *testing.M) {
	if role := roles[os.Getenv("SHARDLEASE_TEST_ROLE")]; role != nil {
		if err := role(); err != nil {
			panic(err)
		}
		return
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "shardlease"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

var build = sync.OnceValue(func() error { return compile(buildDir) })

// compile builds the command, with the race detector if the tests have it.
func compile(dir string, flags ...string) error {
	args := slices.Concat([]string{"build", "-o", dir}, flags, raceFlag())
	if out, err := exec.Command("go", append(args, "../cmd/shardlease")...).CombinedOutput(); err != nil {
		return fmt.Errorf("building the command: %w\n%s", err, out)
	}
	return nil
}

func raceFlag() []string {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return []string{"-race"}
	}
	return nil
}

func binary(t testing.TB) string {
	check.OK(t, build())
	return filepath.Join(buildDir, "shardlease")
}
