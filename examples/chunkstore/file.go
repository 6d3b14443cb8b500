package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cheggaaa/pb/v3"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
)

// pipelineDepth is how many chunks may be on their way at once.
const pipelineDepth = 8

// putFile stores a file's chunks and then its manifest, so that an ID names only
// what is stored whole.
func putFile(ctx context.Context, w *writer, path string) (id chunk.Id, err error) {
	f, err := os.Open(path)
	if err != nil {
		return id, err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })() // a pipe may never end
	info, err := f.Stat()
	if err != nil {
		return id, err
	}
	tooLarge := fmt.Errorf("%s is over the limit of %d MiB; split it", path, maxFileChunks*maxChunk>>20)
	if info.Size() > maxFileChunks*maxChunk {
		return id, tooLarge
	}
	bar := startBar(info.Size())
	defer bar.Finish()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var m manifest
	var pending []upload
	for buf, more := make([]byte, maxChunk), true; more; {
		n, err := io.ReadFull(f, buf)
		switch {
		case errors.Is(err, io.EOF):
			more = false
		case err != nil && !errors.Is(err, io.ErrUnexpectedEOF):
			return id, cmp.Or(ctx.Err(), err)
		case len(m.chunks) == maxFileChunks:
			return id, tooLarge
		default:
			part := w.start(ctx, buf[:n])
			pending, m.size, m.chunks = append(pending, part), m.size+int64(n), append(m.chunks, part.id)
			bar.Add(n)
		}
		for ; len(pending) == pipelineDepth || !more && len(pending) > 0; pending = pending[1:] {
			if _, _, err := pending[0].wait(); err != nil {
				return id, err
			}
		}
	}
	id, _, err = w.write(ctx, m.encode())
	return id, err
}

// getFile leaves path as it was unless the whole file arrives intact.
func getFile(ctx context.Context, r *reader, id chunk.Id, path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, and get would replace it; give another name", path)
	}
	buf := make([]byte, maxChunk)
	data, err := r.read(ctx, id, buf)
	if err != nil {
		return err
	}
	m, err := decodeManifest(data)
	if errors.Is(err, errCorrupt) {
		return fmt.Errorf("%s names a chunk and not a file; give the ID that put printed", nameOf(id))
	} else if err != nil {
		return fmt.Errorf("file %s: %w", nameOf(id), err)
	}
	bar := startBar(m.size)
	defer bar.Finish()
	return publish(path, filepath.Join(filepath.Dir(path), ".chunkstore-"+rand.Text()), func(w io.Writer) error {
		for _, part := range m.chunks {
			data, err := r.read(ctx, part, buf)
			if err != nil {
				return err
			}
			if _, err := w.Write(data); err != nil {
				return err
			}
			bar.Add(len(data))
		}
		return nil
	})
}

// startBar shows progress on standard error, if that is a terminal.
func startBar(size int64) *pb.ProgressBar {
	bar := pb.New64(size).Set(pb.Bytes, true).Set(pb.CleanOnFinish, true)
	if info, err := os.Stderr.Stat(); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		bar.SetWriter(io.Discard)
	}
	return bar.Start()
}
