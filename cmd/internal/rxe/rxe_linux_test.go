package rxe

import (
	"context"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func usualConfig(command ...string) Config {
	return Config{Command: command, CPUs: 2, Memory: 1 << 30, Memlock: -1}
}

func TestBadConfig(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"no command":            func(c *Config) { c.Command = nil },
		"not found":             func(c *Config) { c.Command = []string{"verbatim-absent"} },
		"--memory":              func(c *Config) { c.Memory = 2048 },
		"both, guest or host":   func(c *Config) { c.Until = "either" },
		"needs a --host":        func(c *Config) { c.Until = HostSide },
		"--loss needs --host":   func(c *Config) { c.Loss = 0.01 },
		"1% as 0.01":            func(c *Config) { c.Host, c.Loss = "true", 1 },
		"from 0 to below 1":     func(c *Config) { c.Host, c.Loss = "true", math.NaN() },
		"no user":               func(c *Config) { c.User = "verbatim-absent" },
		"cannot share a folder": func(c *Config) { c.Shares = []string{os.Args[0]} },
		"the root folder":       func(c *Config) { c.Shares = []string{"/"} },
	} {
		c := usualConfig("true")
		spoil(&c)
		_, err := newJob(c)
		wantError(t, err, want)
	}
}

func TestCoverageAndProfilesAreShared(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	write(t, root+"/b001/gocoverdir/x", "")
	c := usualConfig("true", "-test.gocoverdir="+root+"/b001/gocoverdir", "-test.coverprofile="+root+"/b001/c.out",
		"-test.outputdir="+root, "-test.run=/tmp")
	c.Shares = []string{root + "/b001/"}
	j, err := newJob(c)
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{root, root + "/b001", root + "/b001/gocoverdir"}; !slices.Equal(j.Shares, want) {
		t.Errorf("shares = %q, want %q", j.Shares, want)
	}
}

func TestMissingProgramsAreNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	saved := systemFolders
	systemFolders = nil
	t.Cleanup(func() { systemFolders = saved })
	wantError(t, require(qemu, "busybox", "modprobe"), "apt-get install qemu-system-x86 busybox-static kmod")
	_, err := downloadKernel(t.Context(), t.TempDir(), nil)
	wantError(t, err, "--kernel")
}

func TestFindKernel(t *testing.T) {
	tree := t.TempDir()
	install := func(version string, modules []string) {
		write(t, tree+"/boot/vmlinuz-"+version, "")
		write(t, tree+"/usr/lib/modules/"+version+"/modules.builtin", "kernel/"+modules[0]+".ko\n")
		write(t, tree+"/usr/lib/modules/"+version+"/modules.dep", "kernel/"+strings.Join(modules[1:], ".ko.xz:\nkernel/")+".ko.xz:\n")
	}
	install("1-whole", requiredModules)
	install("2-cloud", requiredModules[:len(requiredModules)-1])
	write(t, tree+"/boot/vmlinuz-3-bare", "")
	write(t, tree+"/boot/bzImage", "")

	if k := installedKernel(tree + "/boot"); k.version != "1-whole" {
		t.Errorf("chose %+v", k)
	}
	for name, want := range map[string]string{"vmlinuz-3-bare": "has no modules", "bzImage": "vmlinuz-VERSION", "absent": "no such file"} {
		_, err := kernelAt(tree + "/boot/" + name)
		wantError(t, err, want)
	}
}

func TestBuildOnce(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "cache", "image")
	failure := errors.New("no kernel")
	if err := buildOnce(t.Context(), folder, func(string) error { return failure }); !errors.Is(err, failure) {
		t.Fatalf("a failed build gave %v", err)
	}
	write(t, folder+".draft/litter", "")

	var builds atomic.Int32
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			err := buildOnce(t.Context(), folder, func(draft string) error {
				builds.Add(1)
				// While this one builds, another can give up waiting.
				ctx, cancel := context.WithCancel(t.Context())
				cancel()
				if err := buildOnce(ctx, folder, nil); !errors.Is(err, context.Canceled) {
					t.Errorf("a cancelled wait gave %v", err)
				}
				return os.WriteFile(filepath.Join(draft, "file"), nil, 0o644)
			})
			if files, _ := os.ReadDir(folder); err != nil || len(files) != 1 || files[0].Name() != "file" {
				t.Errorf("found %v, %v", files, err)
			}
		})
	}
	wg.Wait()
	if builds.Load() != 1 {
		t.Errorf("built %d times", builds.Load())
	}
}

func TestArchiveUnpacks(t *testing.T) {
	var archive cpio
	for _, name := range []string{"a", "bc", "def", "ghij"} {
		archive.add(name, 0o100644, []byte(name))
	}
	archive.add("TRAILER!!!", 0, nil)
	cmd := exec.Command(testutil.Program(t, "busybox", "busybox-static"), "sh", "-c", "busybox cpio -i 2>/dev/null && cat *")
	cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(string(archive))
	if got, err := cmd.Output(); string(got) != "abcdefghij" {
		t.Errorf("unpacked %q, %v", got, err)
	}
}

func TestStatusReflectsBothCommands(t *testing.T) {
	guest := func(status int) result { return result{side: GuestSide, status: status} }
	host := func(status int) result { return result{side: HostSide, status: status} }
	for _, test := range []struct {
		until   Side
		results []result
		want    int
	}{
		{Both, []result{guest(0), host(0)}, 0},
		{Both, []result{guest(0), host(7)}, 7},
		{Both, []result{host(0), guest(3)}, 3},
		{Both, []result{host(7)}, 7},
		{GuestSide, []result{guest(0)}, 0},
		{GuestSide, []result{host(0), guest(3)}, 3},
		{GuestSide, []result{host(7)}, 7},
		{HostSide, []result{host(0)}, 0},
		{HostSide, []result{guest(3)}, 3},
	} {
		s := newSession(Config{Host: "never started", Until: test.until})
		for _, r := range test.results {
			s.results <- r
		}
		if got, err := s.wait(t.Context()); got != test.want || err != nil {
			t.Errorf("%+v: got %d, %v", test, got, err)
		}
	}
}
