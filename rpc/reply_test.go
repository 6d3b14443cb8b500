package rpc_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/linktest"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

func TestAnUploadsReplyIsFinishedWithAsItsHandlerReturns(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		for _, size := range []int{512, 16 * kib, 256 * kib, 2 * mib} {
			buffer := make([]byte, size)
			fill := func(id uint64) *note {
				copy(buffer, pattern(id, size))
				return &note{Data: buffer}
			}
			srv := serve(t, notes{
				upload: func(_ context.Context, in receiver) (*note, error) {
					return fill(must(in.Recv()).Id()), nil
				},
			}, rpc.InterceptServerStreams(func(ctx context.Context, _ *rpc.Method, s rpc.ServerStream, next rpc.StreamServerNext) error {
				defer clear(buffer)
				return next(ctx, s)
			}))
			c := dial(srv, transport)
			s := must(c.Upload(bounded(t)))
			check(t, s.Send(&note{Id: 1}))
			if !bytes.Equal(must(s.CloseAndRecv()).Data(), pattern(1, size)) {
				t.Errorf("an upload's reply of %d bytes was read after its handler had returned", size)
			}
		}
	})
}

func TestAStatusIsCutBetweenCharacters(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("語", 6000):       strings.Repeat("語", 16*kib/3),
		"a" + strings.Repeat("😀", 5000): "a" + strings.Repeat("😀", 16*kib/4-1),
		"bad \xff\xfe bytes":            "bad \ufffd\ufffd bytes",
	} {
		srv := serve(t, everyKind(func(context.Context) error { return status.Error(codes.NotFound, text) }))
		_, err := dial(srv, "tcp").Unary(bounded(t), nil)
		if s := status.Convert(err); s.Code() != codes.NotFound || s.Message() != want || !utf8.ValidString(s.Message()) {
			t.Errorf("got %v with %d bytes, want %d", s.Code(), len(s.Message()), len(want))
		}
	}
}

// A scribbler overwrites a buffer that a handler has given back, before any of the reply leaves.
type scribbler struct {
	transports.Endpoint
	returned chan []byte
}

func (s scribbler) NextRecord() *mem.Buffer {
	record := s.Endpoint.NextRecord()
	if record != nil && len(s.returned) > 0 {
		clear(<-s.returned)
	}
	return record
}

func TestAUnaryReplyIsFinishedWithAsItsHandlerReturns(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, transport string, sealed bool) {
		returned := make(chan []byte, 1)
		serverOpts := []rpc.ServerOption{rpc.Device("soft"), wrapping(transport, func(e transports.Endpoint) transports.Endpoint { return scribbler{e, returned} })}
		var opts []rpc.DialOption
		if sealed {
			clientTLS, serverTLS := certs.New().Mutual()
			opts, serverOpts = append(opts, rpc.TLS(clientTLS)), append(serverOpts, rpc.TLS(serverTLS))
		}
		if slices.Contains(rdmaTransports, transport) {
			opts = append(opts, rpc.Device("soft"))
		}
		c := dialMany(t, 1, transport+"://"+serveNotes(t, notes{unary: func(_ context.Context, req view) (*note, error) {
			reply := patterned(int(req.Id()), int(req.Id()))
			defer func() { returned <- reply.Data }()
			return reply, nil
		}}, serverOpts...), opts...)[0]
		for _, size := range append(slices.Clone(sizes), 8*mib) {
			if reply := must(c.Unary(bounded(t), &note{Id: uint64(size)})); len(reply.Data()) != size || !intact(reply) {
				t.Errorf("a reply of %d bytes was read after its handler had returned", size)
			}
		}
	})
}

func TestASlowClientGetsItsOwnBytesFromAPooledBuffer(t *testing.T) {
	virtually(t, func(t *testing.T) {
		pool := make(chan []byte, 1)
		pool <- make([]byte, 2*mib)
		srv := serveVirtually(t, notes{unary: func(_ context.Context, req view) (*note, error) {
			buffer := <-pool
			defer func() { pool <- buffer }()
			return &note{Id: req.Id(), Data: buffer[:copy(buffer, pattern(req.Id(), int(req.Id())))]}, nil
		}})
		var calls sync.WaitGroup
		for _, size := range slices.Backward(sizes) {
			c := srv.dial(linktest.Path{BytesPerSecond: 100 * kib}) // this takes long enough for the last handler
			calls.Go(func() {
				if reply := must(c.Unary(t.Context(), &note{Id: uint64(size)})); len(reply.Data()) != size || !intact(reply) {
					t.Errorf("a reply of %d bytes has another call's", size)
				}
			})
		}
		calls.Wait()
	})
}

func TestRepliesToStalledClientsAreBounded(t *testing.T) {
	const limit, overdraft = 16 * mib, 128 * mib
	blob := make([]byte, mib)
	for name, c := range map[string]struct {
		sleep time.Duration
		most  int
	}{
		"at once": {0, limit},
		// They have all started before the first reply, and cannot be kept waiting with theirs.
		"after a sleep": {time.Second, limit + overdraft},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T) {
				srv := serveVirtually(t, notes{unary: func(context.Context, view) (*note, error) {
					time.Sleep(c.sleep)
					return &note{Data: blob}, nil
				}}, rpc.MaxMemory(limit))
				before := liveHeap()
				for range 4 {
					client := srv.dial(far)
					for range 100 {
						callWith(t.Context(), client, nil)
						time.Sleep(time.Microsecond)
					}
					pauseAfter(client, 1)
				}
				time.Sleep(2 * time.Second)
				if grown := liveHeap() - before; grown > c.most*5/4+12*mib { // a pool rounds sizes up, and the clients are here too
					t.Errorf("the heap grew by %d MiB", grown/mib)
				}
				check(t, <-callWith(bounded(t), srv.dial(near), nil))
			})
		})
	}
}

func TestLargeStatusDetailsArriveWhole(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		for _, size := range []int{70 * kib, 3 * mib} {
			want := must(status.New(codes.Aborted, "why").WithDetails(&errdetails.DebugInfo{Detail: strings.Repeat("x", size)}))
			c := dial(serve(t, everyKind(func(context.Context) error { return want.Err() })), transport)
			for name, call := range kinds {
				if got := status.Convert(call(bounded(t), c, nil)); !proto.Equal(got.Proto(), want.Proto()) {
					t.Errorf("%s with %d bytes of details: got %.100v", name, size, got.Err())
				}
			}
		}
	})
}

func TestAStatusKeepsItsCodeWhenItsDetailsCannotGo(t *testing.T) {
	huge := must(status.New(codes.Aborted, "why").WithDetails(&errdetails.DebugInfo{Detail: strings.Repeat("x", 17*mib)}))
	c := dial(serve(t, everyKind(func(context.Context) error { return huge.Err() })), "tcp")
	wantCode(t, kinds["unary"](bounded(t), c, nil), codes.Aborted, "without its details")
}
