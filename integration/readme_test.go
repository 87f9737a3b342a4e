package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/internal/check"
)

func TestReadmeConsumerCompiles(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	check.OK(t, err)
	_, rest, _ := strings.Cut(string(readme), "```go\n")
	program, _, _ := strings.Cut(rest, "```")
	path := filepath.Join(t.TempDir(), "main.go")
	check.OK(t, os.WriteFile(path, []byte(program), 0o600))
	if out, err := exec.Command("go", "vet", path).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestCoordinatorAndDynamoCompileNoStreamCode(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "../coordinator", "../dynamo").Output()
	check.OK(t, err)
	check.Contains(t, string(out), "shardlease/taker")
	for _, unwanted := range []string{"kinesis", "shardlease/consumer", "cobra", "\ntesting\n"} {
		check.Equal(t, "imports "+unwanted, strings.Contains(string(out), unwanted), false)
	}
}
