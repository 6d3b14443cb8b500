package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// salvage replaces a damaged file with its records before the damage, and keeps the old one beside
// it. The replica may then lack entries that it has acknowledged, so it is marked as not complete.
// That makes it safe on any number of replicas: without a complete majority, a writer waits for
// all of them, and goes on from the latest log.
func salvage(path string, out io.Writer) error {
	old, err := lockFile(path, 0)
	if err != nil {
		return err
	}
	defer old.Close()
	r := newReplica()
	if err := old.scan(r.apply); err == nil {
		return fmt.Errorf("%s is not damaged", path)
	} else if !errors.Is(err, errDamaged) {
		return fmt.Errorf("%s: %w", path, err)
	}
	temp, kept := path+".new", path+".damaged"
	if err := copyPrefix(old, temp, rpc.Promise{Term: r.promise.Term}); err != nil {
		return err
	}
	if err := os.Link(path, kept); err != nil {
		return errors.Join(fmt.Errorf("%w; move the earlier copy away", err), os.Remove(temp))
	}
	if err := errors.Join(os.Rename(temp, path), syncDir(filepath.Dir(path))); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "kept %d entries; the damaged file is now %s\n", r.last(), kept)
	return err
}

// copyPrefix makes a file of the records that have been scanned, and then a promise.
func copyPrefix(from *file, path string, p rpc.Promise) error {
	to, err := lockFile(path, os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	defer to.Close()
	size, err := io.Copy(to, io.NewSectionReader(from, 0, from.size.Load()))
	if err != nil {
		return err
	}
	to.size.Store(size)
	if _, err := to.append(promiseOf(p)); err != nil {
		return err
	}
	return to.sync()
}
