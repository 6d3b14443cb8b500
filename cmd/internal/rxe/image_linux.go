package rxe

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

//go:embed init.sh
var initScript []byte

// An image is a folder that holds these two files.
const (
	kernelFile    = "vmlinuz"
	initramfsFile = "initramfs"
)

// findImage returns the image to boot, and builds it if the cache has none.
func findImage(ctx context.Context, kernelPath string, progress io.Writer) (string, error) {
	var k kernel // without an image, it is to be downloaded
	if kernelPath == "" {
		k = installedKernel("/boot")
	} else {
		var err error
		if k, err = kernelAt(kernelPath); err != nil {
			return "", err
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w: set XDG_CACHE_HOME to a folder for the guest's kernel", err)
	}
	recipe := sha256.Sum256(fmt.Append(nil, k.identity, initScript, requiredModules, optionalModules))
	image := filepath.Join(cache, "verbatim", "rxe", fmt.Sprintf("%x", recipe[:8]))
	return image, buildOnce(ctx, image, func(folder string) (err error) {
		if k.image == "" {
			unpacked := filepath.Join(folder, "package")
			if err := os.Mkdir(unpacked, 0o755); err != nil {
				return err
			}
			defer os.RemoveAll(unpacked)
			if k, err = downloadKernel(ctx, unpacked, progress); err != nil {
				return err
			}
		}
		return buildImage(ctx, k, folder)
	})
}

// buildOnce makes a folder appear whole or not at all. Of the processes that
// ask at the same time, as those of `go test` do, one builds and the rest wait.
func buildOnce(ctx context.Context, folder string, build func(folder string) error) error {
	if _, err := os.Stat(folder); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(folder), 0o755); err != nil {
		return fmt.Errorf("%w: set XDG_CACHE_HOME to a writable folder", err)
	}
	lock, err := os.Create(folder + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	for {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			break
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("lock %s: %w", lock.Name(), err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
	if _, err := os.Stat(folder); err == nil {
		return nil
	}

	draft := folder + ".draft"
	if err := errors.Join(os.RemoveAll(draft), os.Mkdir(draft, 0o755)); err != nil { // a killed build leaves one
		return err
	}
	if err := build(draft); err != nil {
		return errors.Join(err, os.RemoveAll(draft))
	}
	return os.Rename(draft, folder)
}

func buildImage(ctx context.Context, k kernel, folder string) error {
	busybox, err := readStaticBusybox()
	if err != nil {
		return err
	}
	var archive cpio
	archive.add("init", unix.S_IFREG|0o755, initScript)
	archive.add("bin", unix.S_IFDIR|0o755, nil)
	archive.add("bin/busybox", unix.S_IFREG|0o755, busybox)
	archive.add("modules", unix.S_IFDIR|0o755, nil)
	files, err := k.moduleFiles(ctx)
	if err != nil {
		return err
	}
	for i, file := range files {
		module, err := readModule(ctx, file)
		if err != nil {
			return err
		}
		name, _, _ := strings.Cut(filepath.Base(file), ".")
		archive.add(fmt.Sprintf("modules/%03d-%s.ko", i, name), unix.S_IFREG|0o644, module)
	}
	archive.add("TRAILER!!!", 0, nil)

	image, err := os.ReadFile(k.image)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(folder, kernelFile), image, 0o644),
		os.WriteFile(filepath.Join(folder, initramfsFile), archive, 0o644))
}

func readStaticBusybox() ([]byte, error) {
	path := findProgram("busybox")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%s is not statically linked: apt-get install %s", path, packages["busybox"])
	}
	return data, nil
}

// A cpio is an archive in the "newc" format, which the kernel unpacks at boot.
type cpio []byte

func (c *cpio) add(name string, mode int, data []byte) {
	const links = 1
	*c = append(*c, "070701"...)
	// Inode, mode, owner, group, links, time, size, four device numbers, size of the name, checksum.
	for _, field := range []int{0, mode, 0, 0, links, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		*c = fmt.Appendf(*c, "%08x", field)
	}
	c.appendPadded([]byte(name + "\x00"))
	c.appendPadded(data)
}

func (c *cpio) appendPadded(data []byte) {
	*c = append(*c, data...)
	*c = append(*c, make([]byte, -len(*c)&3)...)
}
