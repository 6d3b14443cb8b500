package moduletest

import (
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	module = "github.com/verbatim-rpc/verbatim"
	root   = "../.."
)

// listSources shows "go test" that results depend on the module's files. It does not see
// what a child process reads, and would otherwise repeat a cached pass after any change.
var listSources = sync.OnceValue(func() error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != root && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
})

// goCommand runs the go command in dir, without the network.
func goCommand(t *testing.T, dir string, args ...string) string {
	t.Helper()
	if err := listSources(); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "GOPROXY=off", "GOWORK=off", "GOFLAGS=")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(out)
}

// within reports whether path is one of trees or below one. A tree that starts
// with "./" is in this module.
func within(path string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool {
		if rest, ours := strings.CutPrefix(tree, "./"); ours {
			tree = strings.TrimSuffix(module+"/"+rest, "/")
		}
		return path == tree || strings.HasPrefix(path, tree+"/")
	})
}
