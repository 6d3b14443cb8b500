package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const demoFileSize = 8 << 20

// A demo stops at its first error: each step does nothing after one.
type demo struct {
	*cluster
	dir    string
	writer *writer
	err    error
}

func demonstrate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "chunkstore")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	d := &demo{dir: dir}
	if d.cluster, err = startCluster(dir); err != nil {
		return err
	}
	defer d.close()
	if d.writer, err = dialWriter(ctx, d.targets, rpc.Switch(d.relay.address), rpc.GroupMode(mcast.Switched)); err != nil {
		return err
	}
	defer d.writer.close(ctx)
	fmt.Printf("started three replicas and a switch in %s; mode: %s\n", dir, d.writer.group.Status().Mode)

	first := d.put(ctx, "first")
	d.await(ctx, "all three have it", d.level)

	d.do("kill -9 replica 0", func() error { d.replicas[0].kill(); return nil })
	second := d.put(ctx, "second")
	d.get(ctx, "second", second, "skipping replica 0", d.targets)

	d.do("restart replica 0", d.replicas[0].start)
	d.await(ctx, "it has caught up", d.level)
	d.get(ctx, "second", second, "from replica 0 alone", d.targets[:1])

	disk := d.replicas[0].disk()
	d.do("corrupt a chunk on replica 0", func() error { return os.Truncate(disk.path(first), headerSize+1) })
	d.get(ctx, "first", first, "skipping the corrupt copy", d.targets)
	d.do("the read has repaired it", func() error { _, err := disk.read(first); return err })
	return d.err
}

func (d *demo) do(what string, step func() error) {
	if d.err != nil {
		return
	}
	d.err = step()
	if d.err == nil {
		fmt.Printf("%-52s chunks: %2d %2d %2d\n", what, d.replicas[0].chunkCount(), d.replicas[1].chunkCount(), d.replicas[2].chunkCount())
	}
}

func (d *demo) put(ctx context.Context, name string) (id chunk.Id) {
	d.do(fmt.Sprintf("put %s, %d MiB, on a quorum of 2", name, demoFileSize>>20), func() (err error) {
		var seed [32]byte
		copy(seed[:], name)
		content, path := make([]byte, demoFileSize), filepath.Join(d.dir, name)
		_, _ = rand.NewChaCha8(seed).Read(content) // it never fails
		err = os.WriteFile(path, content, 0o600)
		if err == nil {
			id, err = putFile(ctx, d.writer, path)
		}
		return err
	})
	return id
}

func (d *demo) get(ctx context.Context, name string, id chunk.Id, how string, targets []string) {
	d.do(fmt.Sprintf("get %s, %s: intact", name, how), func() error {
		r, err := newReader(targets, time.Minute)
		if err != nil {
			return err
		}
		defer r.close()
		path := filepath.Join(d.dir, name)
		if err := getFile(ctx, r, id, path+".copy"); err != nil {
			return err
		}
		want, wantErr := os.ReadFile(path)
		got, gotErr := os.ReadFile(path + ".copy")
		if !bytes.Equal(got, want) {
			err = errors.New("the file came back changed")
		}
		return errors.Join(wantErr, gotErr, err)
	})
}

// level reports whether all replicas have as many chunks.
func (d *demo) level() bool {
	n := d.replicas[0].chunkCount()
	return n == d.replicas[1].chunkCount() && n == d.replicas[2].chunkCount()
}

func (d *demo) await(ctx context.Context, what string, done func() bool) {
	d.do(what, func() error {
		for !done() {
			if ctx.Err() != nil {
				return fmt.Errorf("waiting until %s: %w", what, ctx.Err())
			}
			time.Sleep(20 * time.Millisecond)
		}
		return nil
	})
}
