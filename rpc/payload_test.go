package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

type (
	block     = testsvc.Block
	blockView = testsvc.BlockView
)

// blocks sends back what it gets, if that landed on a page.
type blocks struct{}

func (blocks) Swap(_ context.Context, req blockView) (*block, error) {
	if !onPage(req.Data()) {
		return nil, errors.New("the request's payload is not page-aligned")
	}
	return req.Forward(), nil
}

func (b blocks) Trade(ctx context.Context, in *rpc.Receiver[blockView], out *rpc.Sender[*block]) error {
	for {
		req, err := in.Recv()
		if err != nil {
			return err
		}
		reply, err := b.Swap(ctx, req)
		if err = errors.Join(err, out.Send(reply)); err != nil {
			return err
		}
	}
}

func onPage(data []byte) bool { return len(data) == 0 || heap.ToNextPage(data) == 0 }

func serveBlocks(t *testing.T, opts ...rpc.ServerOption) *rpctest.Server {
	srv := rpctest.NewServer(t, opts...)
	testsvc.RegisterBlocksServer(srv, blocks{})
	return srv
}

// someBlocks have payloads of every size, after heads that fit in a header and one that does not.
func someBlocks() (all []*block) {
	for i, size := range sizes {
		all = append(all, &block{Before: strings.Repeat("b", i), Data: pattern(uint64(i), size), After: "a", Inner: &block{Data: pattern(9, 600)}})
	}
	return append(all, &block{After: strings.Repeat("a", 40*kib), Data: pattern(1, 100*kib)})
}

func wantBlock(t *testing.T, got blockView, want *block) {
	t.Helper()
	if !bytes.Equal(must(serde.Marshal(got.Unpack())), must(serde.Marshal(want))) {
		t.Errorf("a block with %d bytes came back changed", len(want.Data))
	}
}

func TestRule6PayloadsLandOnAPage(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	over(t, allTransports, func(t *testing.T, transport string) {
		var lease rpc.Lease
		defer lease.Release()
		for _, c := range []struct {
			conn *rpc.Conn
			opts []rpc.CallOption
		}{
			{serveBlocks(t).Dial(transport), nil},
			{serveBlocks(t, rpc.BorrowRequests()).Dial(transport), []rpc.CallOption{rpc.Borrow(&lease)}},
			{serveBlocks(t, rpc.TLS(serverTLS)).Dial(transport, rpc.TLS(clientTLS)), nil},
		} {
			ctx, cancel := context.WithCancel(bounded(t))
			stub := testsvc.NewBlocksClient(c.conn)
			trade := must(stub.Trade(ctx, c.opts...))
			for _, b := range someBlocks() {
				check(t, trade.Send(b))
				for _, get := range []func() (blockView, error){trade.Recv, func() (blockView, error) { return stub.Swap(ctx, b, c.opts...) }} {
					reply := must(get())
					wantBlock(t, reply, b)
					if !onPage(reply.Data()) {
						t.Errorf("a reply's payload of %d bytes is not page-aligned", len(b.Data))
					}
				}
			}
			cancel()
		}
	})
}

func TestRule6PayloadsOfGroupCalls(t *testing.T) {
	members := rpctest.NewGroup(t, 2, func(_ int, srv *rpc.Server) { testsvc.RegisterBlocksServer(srv, blocks{}) }, rpc.BorrowRequests())
	for _, mode := range []mcast.Mode{mcast.Switched, mcast.Multicast, mcast.FanOut} {
		stub := testsvc.NewBlocksGroupClient(members.Dial("rc", rpc.GroupMode(mode)))
		for _, b := range someBlocks() {
			wantBlock(t, must(stub.Swap(bounded(t), b)).Reply(), b)
		}
	}
}

func TestRule6Into(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		ctx, cancel := context.WithCancel(bounded(t))
		defer cancel()
		conn, own := serveBlocks(t).Dial(transport), make([]byte, 2*mib)[3:]
		stub := testsvc.NewBlocksClient(conn)
		trade := must(stub.Trade(ctx, rpc.Into(own)))
		for _, b := range someBlocks() {
			check(t, trade.Send(b))
			for _, get := range []func() (blockView, error){trade.Recv, func() (blockView, error) { return stub.Swap(ctx, b, rpc.Into(own)) }} {
				clear(own)
				reply := must(get())
				wantBlock(t, reply, b)
				if len(b.Data) > 0 && &reply.Data()[0] != &own[0] {
					t.Errorf("a payload of %d bytes is not in the caller's buffer", len(b.Data))
				}
				// The view is a whole message still.
				wantBlock(t, must(testsvc.VerifyBlock(must(serde.Marshal(reply)))), b)
			}
		}
		for _, size := range []int{100, 100 * kib} {
			_, err := stub.Swap(ctx, &block{Data: make([]byte, size)}, rpc.Into(own[:size-1]))
			wantCode(t, err, codes.ResourceExhausted, fmt.Sprint("and the payload ", size))
		}
		_, err := newClient(conn).Unary(ctx, nil, rpc.Into(own))
		wantCode(t, err, codes.InvalidArgument, "marked (payload)")
	})
}

// It measures the whole process, and so must not be parallel.
func TestRule6ALargePayloadIsNotCopied(t *testing.T) {
	if race {
		t.Skip("the race detector empties pools at random")
	}
	over(t, allTransports, func(t *testing.T, transport string) {
		stub := testsvc.NewBlocksClient(serveBlocks(t).Dial(transport))
		req, own := &block{Before: "odd", Data: pattern(1, 16*mib)}, make([]byte, 16*mib)
		// The server's request takes 16 MiB.
		const limit = 24 * mib
		if n := testutil.Steady(limit, func() float64 {
			runtime.GC()
			runtime.GC() // which empties the pools, where a copy could hide
			return testutil.AllocatedBytes(func() { must(stub.Swap(bounded(t), req, rpc.Into(own))) })
		}); n > limit {
			t.Errorf("a call with 16 MiB each way allocated %.0f bytes", n)
		}
	})
}

func TestRule3IntoIsLeftAloneAfterADeadline(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		stub := testsvc.NewBlocksClient(serveBlocks(t).Dial(transport))
		req, own := &block{Data: pattern(1, 2*mib)}, make([]byte, 2*mib)
		// Each call gets further than the last, until one succeeds.
		for wait, err := 200*time.Microsecond, errors.ErrUnsupported; err != nil; wait += wait / 4 {
			ctx, cancel := context.WithTimeout(t.Context(), wait)
			_, err = stub.Swap(ctx, req, rpc.Into(own))
			cancel()
			clear(own)
			must(stub.Swap(bounded(t), &block{Data: req.Data[:64*kib]})) // its chunks follow the other's
			if bytes.Count(own, []byte{0}) != len(own) {
				t.Fatalf("the buffer was written to after a deadline of %v", wait)
			}
		}
	})
}
