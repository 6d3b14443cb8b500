package main

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	fsync = syncInCluster
	goleak.VerifyTestMain(m)
}

// clusters has each by its directory. A killed server's handlers may outlive their test, so no test
// changes fsync itself.
var clusters sync.Map

// syncInCluster leaves the disk alone: no test cuts the power, and a busy disk would delay a promise.
func syncInCluster(f *os.File) error {
	if c, ok := clusters.Load(filepath.Dir(f.Name())); ok {
		return c.(*cluster).sync(f)
	}
	return nil
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func (w *writer) status() mcast.Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.term.group.Status()
}

// A cluster's replicas lose, when they restart, all that they had not synced.
type cluster struct {
	*rpctest.Group
	replicas []*replica

	disks sync.Mutex
	// durable has how much of each file has been synced.
	durable map[*os.File]int64
	onSync  func() error
}

func newCluster(t *testing.T, n int, opts ...rpc.ServerOption) *cluster {
	c, dir, files := &cluster{replicas: make([]*replica, n), durable: make(map[*os.File]int64)}, t.TempDir(), 0
	clusters.Store(dir, c)
	t.Cleanup(func() { clusters.Delete(dir) })
	c.Group = rpctest.NewGroup(t, n, func(i int, server *rpc.Server) {
		files++
		path := filepath.Join(dir, fmt.Sprint(files))
		if old := c.replicas[i]; old != nil {
			size := c.crash(old.file.File)
			check(os.WriteFile(path, must(os.ReadFile(old.file.Name()))[:size], 0o600))
		}
		r := must(openReplica(path))
		t.Cleanup(func() { _ = r.file.Close() })
		c.replicas[i] = r
		r.register(server)
	}, opts...)
	return c
}

func (c *cluster) sync(f *os.File) error {
	info, err := f.Stat()
	c.disks.Lock()
	defer c.disks.Unlock()
	if err == nil && c.onSync != nil {
		err = c.onSync()
	}
	if err == nil {
		c.durable[f] = info.Size()
	}
	return err
}

// crash returns how much of a file survives. Its server has been killed, so no later sync is acknowledged.
func (c *cluster) crash(f *os.File) int64 {
	c.disks.Lock()
	defer c.disks.Unlock()
	return c.durable[f]
}

// replace restarts a member with a new disk.
func (c *cluster) replace(i int) {
	c.Kill(i)
	c.replicas[i] = nil
	c.Restart(i)
}

// A path is the way from one writer to one replica.
type path struct {
	listener net.Listener
	workers  sync.WaitGroup

	mu sync.Mutex
	// While it is blocked, bytes wait. Connections are reset only by reset.
	blocked bool
	changed sync.Cond
	conns   []net.Conn
}

func newPath(t *testing.T, address string) *path {
	p := &path{listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	p.changed.L = &p.mu
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for near, err := p.listener.Accept(); err == nil; near, err = p.listener.Accept() {
			far, err := net.Dial("tcp", address)
			if err != nil {
				_ = near.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, near, far)
			p.mu.Unlock()
			p.workers.Go(func() { p.carry(near, far) })
			p.workers.Go(func() { p.carry(far, near) })
		}
	})
	t.Cleanup(func() {
		_ = p.listener.Close()
		accepting.Wait()
		p.reset()
		p.block(false)
		p.workers.Wait()
	})
	return p
}

func (p *path) carry(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	for b := make([]byte, 32<<10); ; {
		n, err := from.Read(b)
		p.mu.Lock()
		for p.blocked {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if err == nil {
			_, err = to.Write(b[:n])
		}
		if err != nil {
			return
		}
	}
}

func (p *path) block(blocked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blocked = blocked
	p.changed.Broadcast()
}

func (p *path) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		_ = c.Close()
	}
	p.conns = nil
}
