package interop_test

import (
	"bytes"
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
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

// settled returns count once it has been positive and the same for a while.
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

func TestHTTP2RequestsWaitForMemory(t *testing.T) {
	var running atomic.Int64
	proceed := make(chan struct{})
	srv := rpc.NewServer(rpc.MaxMemory(quotaSize))
	serveBlobs(interop.Registrar(srv), func(req *blobValue) any {
		running.Add(1)
		<-proceed
		return wrapperspb.Bytes(req.GetValue()[:1])
	})
	cc := overHTTP2(t, interop.NewGRPCServer(srv))
	large := grpc.ForceCodecV2(sameBytes{data: must(proto.Marshal(wrapperspb.Bytes(make([]byte, blobSize))))})
	before, ctx := liveHeap(), bounded(t)
	var calls sync.WaitGroup
	for range crowd {
		calls.Go(func() { wantCode(t, cc.Invoke(ctx, blobMethod, new(blobValue), new(blobValue), large), codes.OK, "") })
	}
	n, grown := settled(&running), liveHeap()-before
	t.Logf("%d handlers run, and the heap has grown by %d MiB", n, grown>>20)
	if n*blobSize > quotaSize || grown > mostHeap {
		t.Error("that is too much")
	}
	close(proceed)
	calls.Wait()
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
	reply := wrapperspb.Bytes(make([]byte, blobSize))
	var all sync.WaitGroup
	defer all.Wait()
	for name, c := range map[string]struct {
		streams bool
		opts    []grpc.ServerOption
	}{
		"unary":      {},
		"stream":     {streams: true},
		"grpc.Creds": {opts: []grpc.ServerOption{grpc.Creds(insecure.NewCredentials())}},
	} {
		var made atomic.Int64
		evicted := make(logSignal, 16)
		srv := rpc.NewServer(rpc.Logger(slog.New(slog.NewTextHandler(evicted, &slog.HandlerOptions{Level: slog.LevelDebug}))), rpc.MaxMemory(quotaSize))
		if c.streams {
			serveBlobStream(interop.Registrar(srv), func(s grpc.ServerStream) error {
				defer made.Add(1)
				return s.SendMsg(reply)
			})
		} else {
			serveBlobs(interop.Registrar(srv), func(*blobValue) any { made.Add(1); return reply })
		}
		l, server := listen(), interop.NewGRPCServer(srv, c.opts...)
		go server.Serve(l) //nolint:errcheck // calls fail if it does
		t.Cleanup(server.Stop)
		before, ctx := liveHeap(), bounded(t)
		stalled := dialHTTP2(t, l.Addr(), grpc.WithStaticStreamWindowSize(64<<10))
		for range crowd {
			s := must(stalled.NewStream(ctx, &grpc.StreamDesc{}, blobMethod))
			check(t, s.SendMsg(new(blobValue)))
		}
		n, grown := settled(&made), liveHeap()-before
		t.Logf("%s: %d replies were made, and the heap has grown by %d MiB", name, n, grown>>20)
		if n*blobSize > quotaSize || grown > mostHeap {
			t.Errorf("%s: that is too much", name)
		}
		honest := dialHTTP2(t, l.Addr())
		wantCode(t, honest.Invoke(ctx, blobMethod, new(blobValue), new(blobValue)), codes.OK, "")
		all.Go(func() { // each takes 10 s
			select {
			case <-evicted:
			case <-ctx.Done():
				t.Errorf("%s: the client was not evicted", name)
			}
			if c.opts == nil && !stalled.WaitForStateChange(ctx, connectivity.Ready) {
				t.Errorf("%s: the connection stays open", name)
			}
			wantCode(t, honest.Invoke(ctx, blobMethod, new(blobValue), new(blobValue)), codes.OK, "")
		})
	}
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
