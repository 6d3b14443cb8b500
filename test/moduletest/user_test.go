package moduletest

import (
	"os"
	"path/filepath"
	"testing"
)

// userModule returns the folder of a new module, example.com/app, that requires the checkout.
func userModule(t *testing.T) string {
	checkout, err := filepath.Abs(root)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	// Starting from this module's requirements stands in for "go get", which needs
	// the network.
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(checkout, name))
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	goCommand(t, dir, "mod", "edit", "-module=example.com/app", "-require="+module+"@v0.0.0",
		"-replace="+module+"="+checkout, "-tool="+module+"/cmd/verbatim-gen")
	return dir
}

func TestAnotherModuleGeneratesStubsAndCalls(t *testing.T) {
	dir := userModule(t)
	if err := os.CopyFS(dir, os.DirFS("testdata/user")); err != nil {
		t.Fatal(err)
	}
	goCommand(t, dir, "generate", "./...")

	const want = "rc: 6.5 [1 2 3.5]\nud: 6.5 [1 2 3.5]\ntcp: 6.5 [1 2 3.5]\n"
	if got := goCommand(t, dir, "run", "."); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
