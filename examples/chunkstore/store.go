package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
)

// fsync is a variable so that tests can watch it, and make it fail.
var fsync = (*os.File).Sync

// A store is one replica's directory. It is safe for concurrent use.
type store struct {
	dir  string
	lock *os.File
}

// openStore opens the store in dir, or makes one if dir is absent or empty.
func openStore(dir string) (*store, error) {
	if err := mkdir(dir); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	s := &store{dir, lock}
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		err = fmt.Errorf("cannot lock %s; is another replica using it? %w", dir, err)
	} else {
		err = s.checkFormat()
		if err == nil {
			err = s.prepare()
		}
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *store) close() error { return s.lock.Close() }

// checkFormat comes first, so that a directory that is not ours is left as it is.
func (s *store) checkFormat() error {
	path := filepath.Join(s.dir, "FORMAT")
	b, err := os.ReadFile(path)
	if err == nil {
		if _, err := cutHeader(b, storeMagic); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Name() != "FORMAT.new" && e.Name() != "lost+found" {
			return fmt.Errorf("%s is not empty and has no FORMAT file; give a store or an empty directory", s.dir)
		}
	}
	return publish(path, path+".new", func(w io.Writer) error {
		_, err := w.Write(header(storeMagic, formatVersion))
		return err
	})
}

// prepare drops the writes that a crash cut short, and makes every directory durable.
func (s *store) prepare() error {
	tmp, chunks := filepath.Join(s.dir, "tmp"), filepath.Join(s.dir, "chunks")
	if err := errors.Join(os.RemoveAll(tmp), mkdir(tmp), mkdir(chunks)); err != nil {
		return err
	}
	for bucket := range 256 {
		if err := mkdir(s.bucketPath(byte(bucket))); err != nil {
			return err
		}
	}
	return errors.Join(syncDir(chunks), syncDir(s.dir), syncDir(s.dir+"/.."))
}

func (s *store) bucketPath(bucket byte) string {
	return filepath.Join(s.dir, "chunks", fmt.Sprintf("%02x", bucket))
}

func (s *store) path(id chunk.Id) string {
	return filepath.Join(s.bucketPath(id.Sha256[0]), nameOf(id))
}

// write returns once the chunk is durable. The caller has checked it against id.
//
// It does not trust a file that is already there, which may be corrupt, or not yet
// durable. Replacing it with the same content is harmless.
func (s *store) write(id chunk.Id, data []byte) error {
	return publish(s.path(id), filepath.Join(s.dir, "tmp", rand.Text()), func(w io.Writer) error {
		_, err := w.Write(header(chunkMagic, formatVersion))
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	})
}

// read returns a chunk only if it is intact.
func (s *store) read(id chunk.Id) ([]byte, error) {
	b, err := os.ReadFile(s.path(id))
	if errors.Is(err, syscall.EIO) {
		return nil, fmt.Errorf("%w: %w", errCorrupt, err) // a bad sector, which a new file avoids
	} else if err != nil {
		return nil, err
	}
	b, err = cutHeader(b, chunkMagic)
	if err == nil && idOf(b) != id {
		err = fmt.Errorf("%w: its SHA-256 is not its name", errCorrupt)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.path(id), err)
	}
	return b, nil
}

func (s *store) has(id chunk.Id) bool {
	_, err := os.Stat(s.path(id))
	return err == nil
}

// list returns the IDs that start with one byte.
func (s *store) list(bucket byte) (ids []chunk.Id, err error) {
	entries, err := os.ReadDir(s.bucketPath(bucket))
	for _, e := range entries {
		if id, err := parseID(e.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// publish makes a file at path, by way of temp on the same file system. After a crash
// at any point, path is whole or is as it was. After success it survives a power cut.
func publish(path, temp string, fill func(io.Writer) error) error {
	f, err := os.Create(temp)
	if err != nil {
		return err
	}
	err = fill(f)
	if err == nil {
		err = fsync(f)
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		// A failed fsync cannot be retried: the kernel may have dropped the pages.
		return errors.Join(err, os.Remove(temp))
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(fsync(dir), dir.Close())
}

func mkdir(path string) error {
	if err := os.Mkdir(path, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
