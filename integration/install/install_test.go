//go:build unix

// Package install_test uses the module as an outsider would. The first run compiles
// every dependency, which takes minutes; later runs take seconds.
package install_test

import (
	"archive/zip"
	"bufio"
	"bytes"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

const modulePath, version = "github.com/shardlease/shardlease", "v0.1.0"

// An outsider has the go command, and no checkout. Its only source of other
// modules is this machine's module cache, served as a file proxy.
type outsider struct {
	*testing.T
	env []string
}

func TestInstallingOutsideTheCheckout(t *testing.T) {
	source, modules := copyOfModule(t), t.TempDir()
	local := strings.Split((outsider{t, os.Environ()}).run(".", "go", "env", "GOMODCACHE", "GOCACHE"), "\n")
	cached := "file://" + filepath.Join(local[0], "cache", "download")
	newOutsider := func(t *testing.T) outsider {
		// Each must fetch this module for itself. The others are unpacked once.
		for _, dir := range []string{modules, filepath.Join(modules, "cache", "download")} {
			check.OK(t, os.RemoveAll(filepath.Join(dir, filepath.Dir(modulePath))))
		}
		return outsider{t, []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "GOBIN=" + t.TempDir(), "GOCACHE=" + local[1], "GOMODCACHE=" + modules,
			// Without paths in them, what is compiled can be used again by the next run.
			"GOFLAGS=-trimpath -modcacherw -ldflags=-w", "CGO_ENABLED=0", "GOENV=off", "GOTOOLCHAIN=local", "GOSUMDB=off",
			"GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		}}
	}
	t.Run("from a proxy", func(t *testing.T) {
		o := newOutsider(t)
		o.env = append(o.env, "GOPROXY=file://"+publish(t, source)+","+cached)
		o.installAndImport()
	})
	t.Run("from git", func(t *testing.T) {
		o, repository := newOutsider(t), t.TempDir()
		check.OK(t, os.CopyFS(repository, os.DirFS(source)))
		for _, args := range []string{"init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test", "tag " + version} {
			o.run(repository, "git", strings.Fields(args)...)
		}
		o.run(repository, "git", "config", "--global", "url.file://"+repository+".insteadOf", "https://"+modulePath)
		o.env = append(o.env, "GOPROXY="+cached, "GOPRIVATE="+modulePath)
		o.installAndImport()
	})
}

// copyOfModule copies the working tree, without what is installed or built in it.
func copyOfModule(t *testing.T) string {
	root, dir := os.DirFS("../.."), t.TempDir()
	check.OK(t, fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "node_modules", "bin", "target"}, entry.Name()):
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(dir, path), 0o700)
		case !entry.Type().IsRegular() || path == ".git":
			return nil
		}
		content, err := fs.ReadFile(root, path)
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, path), content, 0o600)
	}))
	return dir
}

// publish returns a directory that serves the module as a proxy does.
func publish(t *testing.T, source string) string {
	var archive bytes.Buffer
	w, files := zip.NewWriter(&archive), os.DirFS(source)
	check.OK(t, fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(files, path)
		check.OK(t, err)
		file, err := w.CreateHeader(&zip.FileHeader{Name: modulePath + "@" + version + "/" + path})
		check.OK(t, err)
		_, err = file.Write(content)
		return err
	}))
	check.OK(t, w.Close())
	goMod, err := fs.ReadFile(files, "go.mod")
	check.OK(t, err)

	proxy := t.TempDir()
	dir := filepath.Join(proxy, modulePath, "@v")
	check.OK(t, os.MkdirAll(dir, 0o700))
	for name, content := range map[string][]byte{
		"list": []byte(version + "\n"), version + ".info": []byte(`{"Version":"` + version + `"}`), version + ".mod": goMod, version + ".zip": archive.Bytes(),
	} {
		check.OK(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return proxy
}

func (o outsider) run(dir, name string, args ...string) string {
	o.Helper()
	var log strings.Builder
	cmd := exec.CommandContext(o.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, o.env, &log
	out, err := cmd.Output()
	if err != nil {
		o.Fatalf("%v: %v\n%s%s", cmd.Args, err, out, &log)
	}
	return string(out)
}

func (o outsider) installAndImport() {
	dir := o.TempDir()
	o.run(dir, "go", "install", modulePath+"/cmd/shardlease@"+version)
	o.watchDemo(filepath.Join(strings.TrimSpace(o.run(dir, "go", "env", "GOBIN")), "shardlease"))

	// The program is package consumer's example.
	example, err := os.ReadFile("../../consumer/example_test.go")
	check.OK(o, err)
	program := strings.NewReplacer("package consumer_test", "package main", "func Example()", "func main()").Replace(string(example))
	check.OK(o, os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600))
	o.run(dir, "go", "mod", "init", "example.com/newcomer")
	o.run(dir, "go", "get", modulePath+"/consumer@"+version)
	check.Equal(o, "output", o.run(dir, "go", "run", "."), "shard-0 alice tea\nshard-0 bob cake\n<nil>\n")
}

// watchDemo interrupts the demo once two workers share the shards. The command's own tests play it to its end.
func (o outsider) watchDemo(command string) {
	cmd := exec.CommandContext(o.Context(), command, "demo")
	cmd.Dir, cmd.Env = o.TempDir(), []string{}
	stdout, err := cmd.StdoutPipe()
	check.OK(o, err)
	check.OK(o, cmd.Start())
	shared := regexp.MustCompile(`(?m)^ +[\d.]+s +(A[ A]+B|B[ B]+A)`)
	check.Equal(o, "two workers hold shards", shared.MatchReader(bufio.NewReader(stdout)), true)
	check.OK(o, cmd.Process.Signal(os.Interrupt))
	rest, err := io.ReadAll(stdout)
	check.OK(o, err)
	check.OK(o, cmd.Wait())
	check.Contains(o, string(rest), "Interrupted.")
}

func TestCoordinatorAndDynamoCompileNoExporter(t *testing.T) {
	deps := (outsider{t, os.Environ()}).run(".", "go", "list", "-deps", "../../coordinator", "../../dynamo", "../../directory")
	check.Contains(t, deps, modulePath+"/metrics\n")
	for _, unwanted := range []string{"prometheus", "opentelemetry", modulePath + "/metrics/", modulePath + "/consumer"} {
		check.Equal(t, "imports "+unwanted, strings.Contains(deps, unwanted), false)
	}
}
