//go:build unix

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// given is what the fragments in the docs may take for granted.
const given = `package docs

import (
	"context"
	"log"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kafka"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/directory"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/landlord"
	"github.com/shardlease/shardlease/machineid"
)

var (
	ctx           context.Context
	cfg           consumer.Config
	store         *dynamo.Store
	client        *dynamodb.Client
	kinesisClient *awskinesis.Client
	group         *directory.Directory
	epoch         time.Time
	sequence      int64
	lead          func(context.Context, int64)
	callAPI       func(context.Context, string, []byte) error
	upload        func(context.Context, string, []consumer.Record) error
	addToTotal    func([]consumer.Record) types.TransactWriteItem
)

//line control:1
func _() { cfg.NoSuchField = 1 }
`

var (
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

func pages(t *testing.T) map[string]string {
	top, _ := filepath.Glob("../*.md") // these fail only on a bad pattern
	docs, _ := filepath.Glob("../docs/*.md")
	texts := map[string]string{}
	for _, path := range append(top, docs...) {
		text, err := os.ReadFile(path)
		check.OK(t, err)
		texts[path] = string(text)
	}
	return texts
}

// compileErrors leaves out the complaints that a fragment is bound to draw.
func compileErrors(t *testing.T, source string) []string {
	path := filepath.Join(t.TempDir(), "docs.go")
	check.OK(t, os.WriteFile(path, []byte(source), 0o600))
	out, _ := exec.Command("go", slices.Concat([]string{"build", "-gcflags=-e", "-o", os.DevNull}, raceFlag(), []string{path})...).CombinedOutput()
	return slices.DeleteFunc(strings.Split(string(out), "\n"), func(line string) bool {
		return line == "" || strings.HasPrefix(line, "#") || strings.Contains(line, "declared and not used")
	})
}

func TestCodeInTheDocsCompiles(t *testing.T) {
	t.Parallel()
	fragments, programs := given, 0
	for path, text := range pages(t) {
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			if code := text[at[2]:at[3]]; strings.HasPrefix(code, "package main") {
				programs++
				check.Equal(t, "errors in the program of "+path, strings.Join(compileErrors(t, code), "\n"), "")
			} else {
				fragments += fmt.Sprintf("\n//line %s:%d\nfunc _() {\n%s}\n", filepath.Base(path), 1+strings.Count(text[:at[0]], "\n"), code)
			}
		}
	}
	check.Equal(t, "whole programs", programs, 1)
	if errs := compileErrors(t, fragments); len(errs) != 1 || !strings.Contains(errs[0], "NoSuchField") {
		t.Errorf("only the control should fail:\n%s", strings.Join(errs, "\n"))
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	texts := pages(t)
	for path, text := range texts {
		for _, found := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			target := path
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(path), found[1])
			}
			_, err := os.Stat(target)
			if err != nil || found[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(texts[target], -1), func(h []string) bool {
				return "#"+strings.NewReplacer(" ", "-", ",", "", "`", "").Replace(strings.ToLower(h[1])) == found[2]
			}) {
				t.Errorf("%s links to %s%s", path, found[1], found[2])
			}
		}
	}
}

func TestCoordinatorAndDynamoCompileNoStreamCode(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "../coordinator", "../dynamo").Output()
	check.OK(t, err)
	check.Contains(t, string(out), "shardlease/taker")
	for _, unwanted := range []string{"kinesis", "franz-go", "shardlease/consumer", "cobra", "\ntesting\n"} {
		check.Equal(t, "imports "+unwanted, strings.Contains(string(out), unwanted), false)
	}
}
