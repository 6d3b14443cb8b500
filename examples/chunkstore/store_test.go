package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
)

func open(t *testing.T, dir string) *store {
	t.Helper()
	s, err := openStore(dir)
	must(t, err)
	t.Cleanup(func() { _ = s.close() })
	return s
}

// serveHere serves a replica in the test's own process, and returns a reader of it.
func serveHere(t *testing.T, chunks chunk.ChunksServer) *reader {
	t.Helper()
	srv := rpctest.NewServer(t, rpc.BorrowRequests())
	chunk.RegisterChunksServer(srv, chunks)
	r, err := newReader([]string{srv.Target("tcp")}, patience)
	must(t, err)
	t.Cleanup(r.close)
	return r
}

func writeTo(t *testing.T, r *reader, id chunk.Id, data []byte) error {
	_, err := r.replicas[0].client.Write(t.Context(), &chunk.WriteRequest{Id: &id, Data: data})
	return err
}

// Killing a process loses nothing that the kernel holds, so only this test sees fsync.
func TestReplyWaitsForBothSyncs(t *testing.T) {
	s := open(t, t.TempDir())
	var watcher atomic.Value
	fsync = func(f *os.File) error { return watcher.Load().(func(*os.File) error)(f) }
	t.Cleanup(func() { fsync = (*os.File).Sync })
	r := serveHere(t, &replica{store: s})
	for failing, want := range [][]string{{"whole file, unpublished"}, {"whole file, unpublished", "bucket, published"}, {"whole file, unpublished", "bucket, published"}} {
		data := randomBytes(uint64(failing), 1000)
		id, synced := idOf(data), make(chan string, 8)
		watcher.Store(func(f *os.File) error {
			what := f.Name()
			if b, _ := os.ReadFile(what); len(b) == headerSize+len(data) && !s.has(id) {
				what = "whole file, unpublished"
			} else if what == s.bucketPath(id.Sha256[0]) && s.has(id) {
				what = "bucket, published"
			}
			synced <- what
			if len(synced) == failing+1 {
				return syscall.EIO
			}
			return f.Sync()
		})
		err := writeTo(t, r, id, data)
		var got []string
		for len(synced) > 0 {
			got = append(got, <-synced)
		}
		left, _ := os.ReadDir(filepath.Join(s.dir, "tmp"))
		if !slices.Equal(got, want) || (err == nil) != (failing == 2) || s.has(id) != (failing > 0) || len(left) > 0 {
			t.Errorf("with fsync %d failing: synced %q, replied %v, published: %v, left %v", failing, got, err, s.has(id), left)
		}
	}
}

func TestWriteRefusesWrongChunks(t *testing.T) {
	s := open(t, t.TempDir())
	r, large := serveHere(t, &replica{store: s}), make([]byte, maxChunk+1)
	for id, data := range map[chunk.Id][]byte{idOf([]byte("one")): []byte("another"), idOf(large): large} {
		if err := writeTo(t, r, id, data); status.Code(err) != codes.InvalidArgument || s.has(id) {
			t.Errorf("%d bytes: got %v, stored: %v", len(data), err, s.has(id))
		}
	}
}

func TestAnyDamageIsCorruption(t *testing.T) {
	s, data := open(t, t.TempDir()), []byte("some data")
	id := idOf(data)
	for offset := range headerSize + len(data) {
		for _, damage := range []func(){
			func() { flipBit(t, s.path(id), offset) },
			func() { must(t, os.Truncate(s.path(id), int64(offset))) },
		} {
			must(t, os.WriteFile(s.path(id), append(header(chunkMagic, 1), data...), 0o600))
			damage()
			if _, err := s.read(id); !errors.Is(err, errCorrupt) {
				t.Errorf("at byte %d: got %v", offset, err)
			}
		}
	}
}

func TestOpen(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "FORMAT.new"), []byte("VB"), 0o600)) // a crash in the first start
	s := open(t, dir)
	_, err := openStore(dir)
	wantError(t, err, "another replica")

	torn := filepath.Join(dir, "tmp", "torn")
	must(t, errors.Join(os.WriteFile(torn, nil, 0o600), s.close()))
	for want, format := range map[string][]byte{
		"format 2, and this release reads up to 1; upgrade": header(storeMagic, 2),
		"corrupt":            []byte("another program's file"),
		"has no FORMAT file": nil,
	} {
		path := filepath.Join(dir, "FORMAT")
		must(t, os.RemoveAll(path))
		if format != nil {
			must(t, os.WriteFile(path, format, 0o600))
		}
		_, err := openStore(dir)
		wantError(t, err, want)
		_, err = os.Stat(torn)
		must(t, err) // what is refused is not touched
	}
	must(t, os.WriteFile(filepath.Join(dir, "FORMAT"), header(storeMagic, 1), 0o600))
	open(t, dir)
	if _, err := os.Stat(torn); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a torn write is still there: %v", err)
	}
}

func TestNewerChunksAndManifestsAreRefused(t *testing.T) {
	s, out := open(t, t.TempDir()), filepath.Join(t.TempDir(), "out")
	r, newer := serveHere(t, &replica{store: s}), header(manifestMagic, 2)
	id := idOf(newer)
	must(t, s.write(id, newer))
	wantError(t, getFile(t.Context(), r, id, out), "newer chunkstore: it has format 2")
	must(t, os.WriteFile(s.path(id), header(chunkMagic, 3), 0o600))
	wantError(t, getFile(t.Context(), r, id, out), "newer chunkstore: it has format 3")
}

// testdata/v1 was made by put. Never make it again: add a directory for a new format.
func TestGoldenStore(t *testing.T) {
	dir, out := t.TempDir(), filepath.Join(t.TempDir(), "out")
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	r := serveHere(t, &replica{store: open(t, dir)})
	for name, want := range map[string][]byte{
		"2775a8fff5bdc43585bc188ec1edfdec929d65fb36fe59628ccc96decf9ba2e0": nil,
		"0e944d803f49f831af14cb2575e7bfb4277fa2ae941a3d99ce0dfe69a4e0b77d": []byte(strings.Repeat("What is stored opens in every later release.\n", 3)),
	} {
		id, err := parseID(name)
		must(t, err)
		must(t, getFile(t.Context(), r, id, out))
		if got, err := os.ReadFile(out); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
