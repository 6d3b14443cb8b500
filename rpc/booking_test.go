package rpc_test

import (
	"context"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// Room is booked for each handler of a method with large replies, and has to lapse if
// they wait for each other.
func TestHandlersThatBlockDoNotKeepTheirBookings(t *testing.T) {
	t.Parallel()
	const calls = 3
	var all sync.WaitGroup
	all.Add(calls)
	c := dial(serve(t, notes{unary: func(_ context.Context, req view) (*note, error) {
		if req.Id() > 0 {
			all.Done()
			all.Wait()
		}
		return echo(req), nil
	}}, rpc.MaxMemory(5*mib)), "tcp")
	roundTrip(t, c, 0, mib)
	concurrently(calls, func(i int) { roundTrip(t, c, uint64(i+1), 1) })
}

func TestRepliesOfEverySizeShareALowBudget(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{}, rpc.MaxMemory(mib))
		clients := []client{dial(srv, transport), dial(srv, transport)}
		concurrently(8*len(sizes), func(i int) {
			c, size := clients[i%2], sizes[i%len(sizes)]
			roundTrip(t, c, uint64(i), size)
			if err := kinds["chat"](bounded(t), c, &note{Data: make([]byte, size)}); err != nil {
				t.Errorf("a stream of %d bytes: %v", size, err)
			}
		})
		eventually(t, "all room for replies is back", func() bool { return rpc.ReplyMemory(srv.Server) == 0 })
	})
}

func TestSmallCallsPassStreamsThatHoldTheBudget(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		const calls, window = 16, 2 // a stream's window takes two of these messages
		var gathered sync.WaitGroup
		gathered.Add(calls)
		stuck, large := make(chan struct{}, 2), make([]byte, mib)
		srv := serve(t, notes{
			unary: func(_ context.Context, req view) (*note, error) {
				if req.Id() == 1 {
					gathered.Done()
					gathered.Wait()
				}
				return echo(req), nil
			},
			download: func(ctx context.Context, _ view, out sender) error {
				for range window + 1 {
					_ = out.Send(&note{Data: large}) // it fails only when the test is over
				}
				stuck <- struct{}{}
				<-ctx.Done()
				return nil
			},
		}, rpc.MaxMemory(mib))
		c := dial(srv, transport)
		must(c.Download(bounded(t), nil))
		await(t, stuck)
		must(c.Download(bounded(t), nil))
		eventually(t, "the second stream is parked", func() bool { return rpc.RepliesWait(srv.Server) })
		// The first calls reply all at once, and the next arrive while replies are queued.
		concurrently(calls, func(int) {
			for id := range uint64(4) {
				roundTrip(t, c, id+1, 20*kib)
			}
		})
	})
}

func TestACancelledCallsReplyStopsWaitingForRoom(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		const window = 2 // a stream's window takes two of these messages
		stuck, freed, large := make(chan struct{}), make(chan struct{}), &note{Data: make([]byte, mib)}
		srv := serve(t, notes{
			unary: func(ctx context.Context, _ view) (*note, error) {
				rpc.AfterReply(ctx, func() { close(freed) })
				return large, nil
			},
			download: func(ctx context.Context, _ view, out sender) error {
				for range window + 1 {
					_ = out.Send(large) // it fails only when the test is over
				}
				close(stuck)
				<-ctx.Done()
				return nil
			},
		}, rpc.MaxMemory(mib))
		c := dial(srv, transport)
		must(c.Download(t.Context(), nil))
		await(t, stuck)

		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- kinds["unary"](ctx, c, nil) }()
		eventually(t, "the reply waits", func() bool { return rpc.RepliesWait(srv.Server) })
		cancel()
		wantCode(t, await(t, ended), codes.Canceled, "")
		await(t, freed)
	})
}
