package rxe

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

const qemu = "qemu-system-x86_64"

// packages maps each program that may be needed to its Debian package.
var packages = map[string]string{
	qemu:        "qemu-system-x86",
	"busybox":   "busybox-static",
	"depmod":    "kmod",
	"modprobe":  "kmod",
	"apt-cache": "apt",
	"apt-get":   "apt",
	"dpkg-deb":  "dpkg",
	"gzip":      "gzip",
	"xz":        "xz-utils",
	"zstd":      "zstd",
}

// systemFolders hold programs, but are not on an ordinary user's PATH.
var systemFolders = []string{"/usr/sbin/", "/sbin/"}

// findProgram returns a program's path, or "" if it is missing.
func findProgram(name string) string {
	for _, folder := range append([]string{""}, systemFolders...) {
		if path, err := exec.LookPath(folder + name); err == nil {
			return path
		}
	}
	return ""
}

// require names all the missing programs at once, with their packages.
func require(programs ...string) error {
	var missing, install []string
	for _, name := range programs {
		if findProgram(name) == "" {
			missing, install = append(missing, name), append(install, packages[name])
		}
	}
	if missing == nil {
		return nil
	}
	return fmt.Errorf("cannot find %s: apt-get install %s", strings.Join(missing, ", "), strings.Join(slices.Compact(install), " "))
}

// output runs a program in a folder. Its error holds what the program said.
func output(ctx context.Context, folder, name string, args ...string) ([]byte, error) {
	if err := require(name); err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, findProgram(name), args...)
	cmd.Dir, cmd.Stderr = folder, &stderr
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, nil
}
