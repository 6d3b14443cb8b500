package rpc_test

import (
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/linktest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// virtually runs f in virtual time, and checks that it gives all buffers back. It must not be
// parallel.
func virtually(t *testing.T, f func(t *testing.T)) {
	t.Helper()
	// Pooled calls keep their channels, which may not cross the edge of a bubble.
	emptyPools := func() {
		runtime.GC()
		runtime.GC()
	}
	emptyPools()
	defer emptyPools()
	held := mem.Held()
	synctest.Test(t, f)
	if left := mem.Held() - held; left > 0 {
		t.Errorf("%d bytes of buffers were never released", left)
	}
}

// A virtualServer is reached over links in memory. When its test ends, its quota and those
// of its clients must be empty.
type virtualServer struct {
	*rpc.Server
	t *testing.T
	// plain has later links hide that they are pollers.
	plain bool
	conns []*rpc.Conn
	// work is waited for once the connections have ended.
	work sync.WaitGroup
}

type virtualClient struct {
	client
	conn *rpc.Conn
	end  *linktest.End
}

var (
	near = linktest.Path{Delay: 50 * time.Microsecond}
	// far holds 2.5 MB in a round trip.
	far = linktest.Path{Delay: farTrip / 2, BytesPerSecond: 125e6}
)

const farTrip = 20 * time.Millisecond

func serveVirtually(t *testing.T, service notes, opts ...rpc.ServerOption) *virtualServer {
	s := &virtualServer{Server: rpc.NewServer(append([]rpc.ServerOption{quiet, rpc.MaxMemory(1 << 30)}, opts...)...), t: t}
	testsvc.RegisterNotesServer(s, service)
	t.Cleanup(func() {
		err := s.Close()
		s.work.Wait()
		time.Sleep(time.Hour) // for handlers that sleep, and the last sweep
		if n := s.used(); n != 0 {
			t.Errorf("%d bytes of the server's quota never came back", n)
		}
		for _, conn := range s.conns {
			err = errors.Join(err, conn.Close())
			if n := rpc.ClientQuota(conn).Used(); n != 0 {
				t.Errorf("%d bytes of a client's quota never came back", n)
			}
		}
		check(t, err)
	})
	return s
}

func (s *virtualServer) used() int64 { return rpc.ServerQuota(s.Server).Used() }

func (s *virtualServer) dial(path linktest.Path, opts ...rpc.DialOption) virtualClient {
	end, other := linktest.New(path)
	var ours, theirs transports.Link = end, other
	if s.plain {
		ours, theirs = end.Plain(), other.Plain()
	}
	check(s.t, rpc.ServeLink(s.Server, theirs))
	conn := rpc.ConnOver(ours, append([]rpc.DialOption{rpc.MaxMemory(1 << 30)}, opts...)...)
	s.conns = append(s.conns, conn)
	time.Sleep(2 * (path.Delay + path.RecordDelay + time.Millisecond)) // for the greetings
	return virtualClient{newClient(conn), conn, end}
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}
