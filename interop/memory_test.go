package interop_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
)

const (
	quotaSize = 32 << 20
	blobSize  = 1 << 20
	crowd     = 200
	// mostHeap allows for what gRPC holds for each call, at both ends. Unbounded, a crowd takes 200 MiB.
	mostHeap = quotaSize + crowd*(192<<10)
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools keep their contents through one
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// settled returns count once it has been positive and the same for a while. On a busy machine it
// may return too little, and so serves only for upper bounds.
func settled(count *atomic.Int64) int64 {
	tick := time.NewTicker(250 * time.Millisecond)
	defer tick.Stop()
	for last := int64(-1); ; <-tick.C {
		now := count.Load()
		if now > 0 && now == last {
			return now
		}
		last = now
	}
}

// A sameBytes sends one encoding for every message, so that clients take no memory for theirs.
type sameBytes struct {
	interop.Codec
	data []byte
}

func (sameBytes) Name() string { return "proto" }

func (c sameBytes) Marshal(any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(c.data)}, nil
}

// serveInMemory serves s without sockets, so that a test can run in virtual time. It returns a
// function that makes a client.
func serveInMemory(t *testing.T, s *grpc.Server) (dial func(...grpc.DialOption) *grpc.ClientConn) {
	l := bufconn.Listen(64 << 10)
	go s.Serve(l) //nolint:errcheck // calls fail if it does
	t.Cleanup(func() {
		s.Stop()
		time.Sleep(patience) // the quota's timers run out
	})
	inMemory := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) })
	return func(opts ...grpc.DialOption) *grpc.ClientConn {
		return dialHTTP2(t, l.Addr(), append(opts, inMemory)...)
	}
}

// wantBounded checks, when nothing more can happen at once, how many handlers have run and how
// the heap has grown.
func wantBounded(t *testing.T, handlers *atomic.Int64, heapBefore int64) {
	t.Helper()
	time.Sleep(2 * time.Second) // what is only reserved for a while has been given back
	synctest.Wait()
	if n, grown := handlers.Load(), liveHeap()-heapBefore; n == 0 || n*blobSize > quotaSize || grown > mostHeap {
		t.Errorf("%d handlers have run, and the heap has grown by %d MiB", n, grown>>20)
	}
}

func TestHTTP2RequestsWaitForMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int64
		proceed := make(chan struct{})
		srv := rpc.NewServer(rpc.MaxMemory(quotaSize))
		serveBlobs(interop.Registrar(srv), func(req *blobValue) any {
			running.Add(1)
			<-proceed
			return wrapperspb.Bytes(req.GetValue()[:1])
		})
		cc := serveInMemory(t, interop.NewGRPCServer(srv))()
		large := grpc.ForceCodecV2(sameBytes{data: must(proto.Marshal(wrapperspb.Bytes(make([]byte, blobSize))))})
		before, ctx := liveHeap(), bounded(t)
		var calls sync.WaitGroup
		for range crowd {
			calls.Go(func() { wantCode(t, cc.Invoke(ctx, blobMethod, new(blobValue), new(blobValue), large), codes.OK, "") })
		}
		wantBounded(t, &running, before)
		close(proceed)
		calls.Wait()
	})
}

// A logSignal tells of each eviction in a log.
type logSignal chan struct{}

func (c logSignal) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("without progress")) {
		c <- struct{}{}
	}
	return len(line), nil
}

func TestAnHTTP2ClientThatDoesNotReadIsBoundedAndEvicted(t *testing.T) {
	// A collection may give a broken connection's replies back, from outside virtual time.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for name, c := range map[string]stalledReader{
		"unary":      {},
		"stream":     {streams: true},
		"grpc.Creds": {opts: []grpc.ServerOption{grpc.Creds(insecure.NewCredentials())}},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, c.test) })
	}
}

type stalledReader struct {
	streams bool
	opts    []grpc.ServerOption
}

func (c stalledReader) test(t *testing.T) {
	var made atomic.Int64
	reply, evicted := wrapperspb.Bytes(make([]byte, blobSize)), make(logSignal, 16)
	srv := rpc.NewServer(rpc.Logger(slog.New(slog.NewTextHandler(evicted, nil))), rpc.MaxMemory(quotaSize))
	if c.streams {
		serveBlobStream(interop.Registrar(srv), func(s grpc.ServerStream) error {
			defer made.Add(1)
			return s.SendMsg(reply)
		})
	} else {
		serveBlobs(interop.Registrar(srv), func(*blobValue) any { made.Add(1); return reply })
	}
	dial := serveInMemory(t, interop.NewGRPCServer(srv, c.opts...))
	before, ctx, began := liveHeap(), bounded(t), time.Now()
	stalled := dial(grpc.WithStaticStreamWindowSize(64 << 10))
	for range crowd {
		s := must(stalled.NewStream(ctx, &grpc.StreamDesc{}, blobMethod))
		check(t, s.SendMsg(new(blobValue)))
	}
	wantBounded(t, &made, before)
	honest := dial()
	check(t, honest.Invoke(ctx, blobMethod, new(blobValue), new(blobValue)))
	if len(evicted) > 0 {
		t.Error("another client had to wait for the eviction")
	}

	await(t, evicted)
	if took := time.Since(began); took < 10*time.Second || took > 12*time.Second {
		t.Errorf("the client was evicted after %v", took)
	}
	if c.opts == nil && !stalled.WaitForStateChange(ctx, connectivity.Ready) {
		t.Error("the connection stays open")
	}
	check(t, honest.Invoke(ctx, blobMethod, new(blobValue), new(blobValue)))
}

func TestHTTP2SharesTheQuotaOfTheOtherTransports(t *testing.T) {
	var running atomic.Int64
	proceed := make(chan struct{})
	l, srv := listen(), rpc.NewServer(rpc.MaxMemory(quotaSize))
	serveBlobs(interop.Registrar(srv), func(*blobValue) any {
		running.Add(1)
		<-proceed
		return new(blobValue)
	})
	go srv.Serve(l) //nolint:errcheck // calls fail if it does
	defer srv.Close()
	conn := must(rpc.Dial(bounded(t), target("tcp", l.Addr())))
	defer conn.Close()
	req := wrapperspb.Bytes(make([]byte, blobSize))
	var calls sync.WaitGroup
	call := func(ctx context.Context, cc grpc.ClientConnInterface) {
		calls.Go(func() { wantCode(t, cc.Invoke(ctx, blobMethod, req, new(blobValue)), codes.OK, "") })
	}
	for _, cc := range []grpc.ClientConnInterface{overHTTP2(t, interop.NewGRPCServer(srv)), interop.ClientConn(conn)} {
		for range quotaSize / blobSize {
			call(bounded(t), cc)
		}
	}
	if n := settled(&running); n*blobSize > quotaSize {
		t.Errorf("%d handlers run at once", n)
	}
	close(proceed)
	calls.Wait()
}
