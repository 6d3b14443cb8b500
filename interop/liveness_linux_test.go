package interop_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// A faultyClient is a stock client, in a call to a server of its own.
type faultyClient struct {
	*net.TCPConn
	stream grpc.ClientStream
	// paused is locked while the process is to read nothing.
	paused sync.Mutex
	// flood has the handler send more than the sockets hold. ended gets the time of its end.
	flood chan struct{}
	ended chan time.Time
}

const (
	peerTimeout = 2 * time.Second
	floodBlobs  = 16
)

func (c *faultyClient) Read(p []byte) (int, error) {
	c.paused.Lock()
	c.paused.Unlock() //nolint:staticcheck // it only waits
	return c.TCPConn.Read(p)
}

func newFaultyClient(t *testing.T) *faultyClient {
	c := &faultyClient{flood: make(chan struct{}), ended: make(chan time.Time, 1)}
	srv := rpc.NewServer(rpc.PeerTimeout(peerTimeout))
	serveBlobStream(interop.Registrar(srv), func(s grpc.ServerStream) error {
		defer func() { c.ended <- time.Now() }()
		err := s.SendMsg(new(blobValue))
		select {
		case <-c.flood:
			for i := 0; i < floodBlobs && err == nil; i++ {
				err = s.SendMsg(wrapperspb.Bytes(make([]byte, blobSize)))
			}
		case <-s.Context().Done():
		}
		<-s.Context().Done()
		return err
	})
	l, server := listen(), interop.NewGRPCServer(srv)
	go server.Serve(l) //nolint:errcheck // the call fails if it does
	t.Cleanup(server.Stop)
	c.TCPConn = must(net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)))
	t.Cleanup(func() { _ = c.Close() })
	check(t, c.SetKeepAlive(false))
	check(t, c.SetReadBuffer(64<<10))
	var once sync.Once
	dial := func(context.Context, string) (conn net.Conn, err error) {
		err = net.ErrClosed
		once.Do(func() { conn, err = struct{ net.Conn }{c}, nil }) // gRPC must not find the socket, and read that
		return conn, err
	}
	const window = 2 * floodBlobs * blobSize
	cc := dialHTTP2(t, l.Addr(), grpc.WithContextDialer(dial), grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
	c.stream = must(cc.NewStream(bounded(t), &swapDesc, blobMethod))
	check(t, c.stream.RecvMsg(new(blobValue)))
	return c
}

// silence has the kernel drop all that comes to the client's socket, as if its machine were down.
func (c *faultyClient) silence(t *testing.T) {
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	var err error
	check(t, must(c.SyscallConn()).Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
	}))
	check(t, err)
}

func TestHTTP2KeepsPeerTimeout(t *testing.T) {
	t.Parallel()
	paused := newFaultyClient(t)
	paused.paused.Lock()
	resume := sync.OnceFunc(paused.paused.Unlock)
	defer resume()
	close(paused.flood)

	began := time.Now()
	idle, busy := newFaultyClient(t), newFaultyClient(t)
	idle.silence(t)
	busy.silence(t)
	close(busy.flood)
	for name, c := range map[string]*faultyClient{"idle": idle, "busy": busy} {
		if took := await(t, c.ended).Sub(began); took < peerTimeout || took >= tcpinfo.DefaultTimeout {
			t.Errorf("the %s connection to a silent machine ended after %v", name, took)
		}
	}

	time.Sleep(time.Until(began.Add(peerTimeout * 3 / 2))) // no event shows that a connection has lasted
	resume()
	for range floodBlobs {
		check(t, paused.stream.RecvMsg(new(blobValue)))
	}
}
