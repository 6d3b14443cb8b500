package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// These tests follow the rules of "Who owns a buffer" in docs/rpc.md.

// intact reports whether a message's data is the pattern of its id.
func intact(v view) bool { return bytes.Equal(v.Data(), sharedPattern(v.Id(), len(v.Data()))) }

func patterned(id, size int) *note { return &note{Id: uint64(id), Data: pattern(uint64(id), size)} }

// churn makes the pools reuse whatever they have been given back.
func churn(t *testing.T, c client) {
	t.Helper()
	var lease rpc.Lease
	defer lease.Release()
	for i, size := range slices.Concat(sizes, sizes, make([]int, 300)) {
		must(c.Unary(bounded(t), &note{Id: uint64(1000 + i), Data: sharedPattern(uint64(1000+i), size)}, rpc.Borrow(&lease)))
	}
}

func TestReceivedMessagesAreSafeByDefault(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		kept := make(chan view, 1000)
		c := dial(serve(t, notes{
			unary: func(_ context.Context, req view) (*note, error) { kept <- req; return echo(req), nil },
			chat: func(_ context.Context, in receiver, out sender) error {
				return forEach(in.Recv, func(req view) error { kept <- req; return out.Send(echo(req)) })
			},
		}), transport)
		chat := must(c.Chat(bounded(t)))
		for i, size := range sizes {
			check(t, chat.Send(patterned(i, size)))
			kept <- must(chat.Recv())
			kept <- must(c.Unary(bounded(t), patterned(i, size)))
		}
		churn(t, c)
		for len(kept) > 0 {
			if v := <-kept; !intact(v) {
				t.Errorf("a message of %d bytes changed after it was received", len(v.Data()))
			}
		}
	})
}

func TestBorrowedRequestLastsUntilReturnOrRecv(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		holding, proceed := make(chan struct{}, 2*len(sizes)), make(chan struct{})
		hold := func(req view) error {
			holding <- struct{}{}
			<-proceed
			if !intact(req) {
				return errors.New("a borrowed request changed while it was valid")
			}
			return nil
		}
		c := dial(serve(t, notes{
			unary: func(_ context.Context, req view) (*note, error) {
				if req.Id() >= 1000 {
					return nil, nil
				}
				return nil, hold(req)
			},
			upload: func(_ context.Context, in receiver) (*note, error) { return nil, forEach(in.Recv, hold) },
		}, rpc.BorrowRequests()), transport)
		var calls []<-chan error
		for i, size := range sizes {
			for _, name := range []string{"unary", "upload"} {
				calls = append(calls, start(func() error { return kinds[name](bounded(t), c, patterned(i, size)) }))
				await(t, holding)
			}
		}
		churn(t, c)
		close(proceed)
		for _, call := range calls {
			check(t, await(t, call))
		}
	})
}

func TestRetainKeepsABorrowedRequest(t *testing.T) {
	type retained struct {
		view
		release func()
	}
	over(t, allTransports, func(t *testing.T, transport string) {
		kept := make(chan retained, 1000)
		keep := func(ctx context.Context, req view) {
			if req.Id() < 1000 {
				kept <- retained{req, rpc.Retain(ctx)}
			}
		}
		c := dial(serve(t, notes{
			unary: func(ctx context.Context, req view) (*note, error) { keep(ctx, req); return nil, nil },
			upload: func(ctx context.Context, in receiver) (*note, error) {
				return nil, forEach(in.Recv, func(req view) error { keep(ctx, req); return nil })
			},
		}, rpc.BorrowRequests()), transport)
		for i, size := range sizes {
			check(t, errors.Join(kinds["unary"](bounded(t), c, patterned(i, size)), kinds["upload"](bounded(t), c, patterned(i, size))))
		}
		churn(t, c)
		for range 2 * len(sizes) {
			r := await(t, kept)
			if !intact(r.view) {
				t.Errorf("a retained request of %d bytes changed", len(r.Data()))
			}
			r.release()
			r.release() // a second time does no harm
		}
	})
}

func TestReplyKeepsItsBorrowedRequestAlive(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{}, rpc.BorrowRequests())
		c := dial(srv, transport)
		srv.SetFaults(rpctest.Faults{Loss: 0.02}) // so that replies are read again, late
		concurrently(4, func(i int) {
			for j, size := range sizes {
				roundTrip(t, c, uint64(100*i+j), size)
			}
			converse(t, c, sizes, len(sizes))
		})
	})
}

func TestBorrowedReplyLastsUntilRelease(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{}), transport)
		leases, replies := make([]rpc.Lease, len(sizes)), make([]view, len(sizes))
		for i, size := range sizes {
			// The second call's request is the first's reply, on the same lease.
			first := must(c.Unary(bounded(t), patterned(i, size), rpc.Borrow(&leases[i])))
			replies[i] = must(c.Unary(bounded(t), first, rpc.Borrow(&leases[i])))
		}
		churn(t, c)
		for i, reply := range replies {
			if len(reply.Data()) != sizes[i] || !intact(reply) {
				t.Errorf("a borrowed reply of %d bytes changed", sizes[i])
			}
			leases[i].Release()
		}
	})
}

// The network is dead while Send runs, so it can have waited for nothing, and
// whatever arrives was read after the caller overwrote its memory.
func TestSendLeavesTheCallersMemory(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{})
		c := dial(srv, transport)
		for i, size := range sizes {
			chat, req := must(c.Chat(bounded(t))), patterned(i, size)
			srv.SetFaults(rpctest.Faults{Loss: 1})
			check(t, chat.Send(req))
			clear(req.Data)
			srv.SetFaults(rpctest.Faults{})
			if reply := must(chat.Recv()); len(reply.Data()) != size || !intact(reply) {
				t.Errorf("%d bytes were read after Send returned", size)
			}
		}
	})
}

func TestHandlersSendLeavesItsMemory(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{download: func(_ context.Context, _ view, out sender) (err error) {
			for i, size := range sizes {
				reply := patterned(i, size)
				err = errors.Join(err, out.Send(reply))
				clear(reply.Data)
			}
			return err
		}})
		c := dial(srv, transport)
		srv.SetFaults(rpctest.Faults{Loss: 0.05, Delay: time.Millisecond})
		wantSequence(t, must(c.Download(bounded(t), nil)).Recv, len(sizes), func(i int) []byte { return pattern(uint64(i), sizes[i]) })
	})
}

func TestAbandonedCallLeavesTheCallersMemory(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{unary: func(ctx context.Context, req view) (*note, error) {
			if !intact(req) {
				t.Errorf("%d bytes were read after their call returned", len(req.Data()))
			}
			if req.Id() < 1000 {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return echo(req), nil
		}})
		c := dial(srv, transport)
		for _, faults := range []rpctest.Faults{{Loss: 1}, {Loss: 0.2}} {
			for i, size := range append(slices.Clone(sizes), 8*mib) {
				srv.SetFaults(faults)
				req := patterned(i, size)
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
				_, err := c.Unary(ctx, req)
				clear(req.Data)
				cancel()
				wantCode(t, err, codes.DeadlineExceeded, "")
				srv.SetFaults(rpctest.Faults{})
				roundTrip(t, c, 1000, 100*kib)
			}
		}
	})
}

func TestAfterReplySaysWhenAReplyMayChange(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		cleared := make(chan struct{}, 1)
		srv := serve(t, notes{unary: func(ctx context.Context, req view) (*note, error) {
			reply := patterned(1, int(req.Id()))
			rpc.AfterReply(ctx, func() { clear(reply.Data); cleared <- struct{}{} })
			return reply, nil
		}})
		c := dial(srv, transport)
		srv.SetFaults(rpctest.Faults{Loss: 0.05})
		for _, size := range sizes {
			if reply := must(c.Unary(bounded(t), &note{Id: uint64(size)})); len(reply.Data()) != size || !intact(reply) {
				t.Errorf("AfterReply came before a reply of %d bytes had left", size)
			}
			await(t, cleared)
		}
	})
}

func TestAfterReplyComesWithoutAReply(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		kept, after := make(chan context.Context, 1), make(chan struct{})
		signal := func() { after <- struct{}{} }
		conn := make(chan *rpc.Conn, 1)
		srv := serve(t, everyKind(func(ctx context.Context) error {
			rpc.AfterReply(ctx, signal)
			kept <- ctx
			return (<-conn).Close()
		}))
		closed := srv.Dial(transport)
		conn <- closed
		wantCode(t, call(bounded(t), newClient(closed), nil), codes.Canceled, "")
		await(t, after)
		for _, ctx := range []context.Context{<-kept, t.Context()} { // too late, and not a handler's
			rpc.AfterReply(ctx, signal)
			await(t, after)
		}
	})
}

func TestLargeFieldsGoByReference(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		data := pattern(1, 64*kib)
		var referred atomic.Bool
		c := dial(serve(t, notes{}), transport, wrapping(transport, func(e transports.Endpoint) transports.Endpoint {
			return chunkSpy{e, func(piece []byte) { referred.CompareAndSwap(false, &piece[0] == &data[0]) }}
		}))
		must(c.Unary(bounded(t), &note{Data: data}))
		if !referred.Load() {
			t.Error("the link was given a copy of a large field")
		}
	})
}

type chunkSpy struct {
	transports.Endpoint
	see func(piece []byte)
}

func (s chunkSpy) NextChunk(pieces [][]byte) ([][]byte, bool) {
	all, ok := s.Endpoint.NextChunk(pieces)
	for _, piece := range all[len(pieces):] {
		s.see(piece)
	}
	return all, ok
}

func TestReleasedBuffersArePoisoned(t *testing.T) {
	if !race {
		t.Skip("buffers are poisoned only under -race")
	}
	over(t, allTransports, func(t *testing.T, transport string) {
		kept, released := make(chan []byte, 2), make(chan struct{}, 2)
		// An interceptor's AfterReply comes once the request has been released, and a handler's earlier.
		tell := rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
			rpc.AfterReply(ctx, func() { released <- struct{}{} })
			return next(ctx, req)
		})
		c := dial(serve(t, notes{unary: func(_ context.Context, req view) (*note, error) {
			kept <- req.Data()
			return patterned(1, int(req.Id())), nil
		}}, rpc.BorrowRequests(), tell), transport)
		var lease rpc.Lease
		must(c.Unary(bounded(t), &note{Data: make([]byte, mib)}))
		request := <-kept
		await(t, released)
		// This call needs no buffer of the first one's size.
		reply := must(c.Unary(bounded(t), &note{Id: 2 * mib}, rpc.Borrow(&lease))).Data()
		<-kept
		lease.Release()
		for name, data := range map[string][]byte{"request": request, "reply": reply} {
			if len(data) == 0 || bytes.Count(data, []byte{0xDB}) != len(data) {
				t.Errorf("a released %s was not poisoned", name)
			}
		}
	})
}

// An opcodeRecorder notes the opcode of each packet that a device sends.
type opcodeRecorder struct {
	softroce.Wire
	seen *[256]atomic.Bool
}

func (w opcodeRecorder) Send(now cc.Time, b *softroce.Batch) error {
	for packet := range slices.Chunk(b.Join(nil), b.Segment) {
		w.seen[packet[0]].Store(true)
	}
	return w.Wire.Send(now, b)
}

func using(devices *auto.Devices) rpc.Option {
	return rpc.Transports(devices.Transports()...)
}

// Only RDMA READ, WRITE, atomics and SEND with invalidate carry a remote key. Which other packets
// are sent depends on timing, since a stall brings probes.
func TestNoRemoteKeyLeaves(t *testing.T) {
	const rcSendFirst, rcWriteFirst, rcAck, rcSendOnlyInvalidate, udSendOnly, extended = 0x00, 0x06, 0x11, 0x17, 0x64, 0xc0
	var seen [256]atomic.Bool
	recorded := using(&auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return opcodeRecorder{w, &seen} }})
	srv := serve(t, notes{}, recorded)
	for _, transport := range rdmaTransports {
		converse(t, dial(srv, transport, recorded, rpc.Recovery("gbn")), sizes, len(sizes))
	}
	for op := rcWriteFirst; op <= rcSendOnlyInvalidate; op++ {
		if op != rcAck && (seen[op].Load() || seen[extended+op].Load()) {
			t.Errorf("a packet had the opcode %#x, or its extended form", op)
		}
	}
	if !seen[rcSendFirst].Load() || !seen[udSendOnly].Load() {
		t.Error("the recorder missed the traffic")
	}
}
