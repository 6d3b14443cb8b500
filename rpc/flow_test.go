package rpc_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// flood is a service whose downloads never end, whose uploads are read, and whose chats are not.
func flood(uploaded *atomic.Int64) notes {
	return notes{
		download: func(_ context.Context, req view, out sender) error {
			for reply := (&note{Data: noise()[:req.Id()]}); ; {
				if err := out.Send(reply); err != nil {
					return err
				}
			}
		},
		upload: func(_ context.Context, in receiver) (*note, error) {
			return nil, forEach(in.Recv, func(req view) error { uploaded.Add(int64(len(req.Data()))); return nil })
		},
		chat: func(ctx context.Context, _ receiver, _ sender) error {
			<-ctx.Done()
			return nil
		},
	}
}

// pathShare runs a stream of messages of one size, and returns the share of the far path that
// it fills once it has had warmUp.
func pathShare(t *testing.T, c client, direction string, size int, uploaded *atomic.Int64, warmUp time.Duration) float64 {
	const span = 10 * farTrip
	ctx, cancel := context.WithCancel(t.Context())
	moved := uploaded
	var ended <-chan error
	if direction == "down" {
		moved = new(atomic.Int64)
		s := must(c.Download(ctx, &note{Id: uint64(size)}))
		ended = start(func() error {
			return forEach(s.Recv, func(v view) error { moved.Add(int64(len(v.Data()))); return nil })
		})
	} else {
		s := must(c.Upload(ctx))
		ended = start(func() error { return sendForEver(s.Send, size) })
	}
	time.Sleep(warmUp)
	before := moved.Load()
	time.Sleep(span)
	share := float64(moved.Load()-before) / span.Seconds() / float64(far.BytesPerSecond)
	cancel()
	<-ended
	return share
}

func sendForEver(send func(testsvc.NoteOrView) error, size int) (err error) {
	for req := (&note{Data: noise()[:size]}); err == nil; {
		err = send(req)
	}
	return err
}

func TestAWindowGrowsToThePath(t *testing.T) {
	for _, direction := range []string{"down", "up"} {
		for _, size := range []int{2 * kib, 40_000, 500 * kib} {
			t.Run(fmt.Sprint(direction, size), func(t *testing.T) {
				virtually(t, func(t *testing.T) {
					var uploaded atomic.Int64
					c := serveVirtually(t, flood(&uploaded)).dial(far)
					if share := pathShare(t, c.client, direction, size, &uploaded, 12*farTrip); share < 0.85 {
						t.Errorf("the stream fills %.2f of the path", share)
					}
				})
			})
		}
	}
}

// Its reader takes each message a moment after the sender's offer has come, and then runs dry.
func TestAWindowGrowsForAReaderThatWorks(t *testing.T) {
	virtually(t, func(t *testing.T) {
		const size, count = 20 * kib, 2000
		s := must(serveVirtually(t, flood(nil)).dial(far).Download(t.Context(), &note{Id: size}))
		const work = 300 * time.Microsecond // half of the path's rate
		took := timed(func() {
			for range count {
				must(s.Recv())
				time.Sleep(work)
			}
		})
		if took > count*work+12*farTrip {
			t.Errorf("%v of work took %v", count*work, took)
		}
	})
}

func TestStreamsThatNobodyReadsHoldUpNothing(t *testing.T) {
	streams := 2000
	if race {
		streams = 500 // their first windows still exceed the part for reading ahead
	}
	for _, direction := range []string{"down", "up"} {
		for _, size := range []int{8 * kib, 100 * kib} {
			t.Run(fmt.Sprint(direction, size), func(t *testing.T) {
				virtually(t, func(t *testing.T) {
					var uploaded atomic.Int64
					const limit = 64 * mib
					srv := serveVirtually(t, flood(&uploaded), rpc.MaxMemory(limit))
					c := srv.dial(far, rpc.MaxMemory(limit))
					// A stream that was read has left the connection with much credit.
					pathShare(t, c.client, direction, size, &uploaded, 12*farTrip)
					for range streams {
						if direction == "down" {
							must(c.Download(t.Context(), &note{Id: uint64(size)}))
						} else {
							s := must(c.Chat(t.Context()))
							srv.work.Go(func() { _ = sendForEver(s.Send, size) }) // until the test ends
						}
					}
					time.Sleep(time.Minute)
					if server, client := srv.used(), rpc.ClientQuota(c.conn).Used(); max(server, client) > limit {
						t.Errorf("the server holds %d bytes, and the client %d", server, client)
					}
					for size, trips := range map[int]time.Duration{100: 1, mib: 3} {
						if took := timed(func() { roundTrip(t, c.client, 1, size) }); took > trips*farTrip+time.Millisecond {
							t.Errorf("a call of %d bytes took %v", size, took)
						}
					}
					for _, direction := range []string{"down", "up"} {
						if share := pathShare(t, c.client, direction, size, &uploaded, 16*farTrip); share < 0.85 {
							t.Errorf("a stream that is read fills %.2f of the path %s", share, direction)
						}
					}
				})
			})
		}
	}
}

func TestUploadsWaitForTheirTurn(t *testing.T) {
	for _, conns := range []int{1, 100} {
		virtually(t, func(t *testing.T) {
			turns := make(chan struct{}, 4)
			srv := serveVirtually(t, notes{upload: func(_ context.Context, in receiver) (*note, error) {
				turns <- struct{}{}
				defer func() { <-turns }()
				time.Sleep(time.Second)
				return nil, forEach(in.Recv, discard)
			}}, rpc.MaxMemory(mib))
			var clients []virtualClient
			for range conns {
				clients = append(clients, srv.dial(near))
			}
			concurrently(300, func(i int) {
				s := must(clients[i%conns].Upload(t.Context()))
				for range 3 {
					_ = s.Send(&note{Data: noise()[:100*kib]}) // CloseAndRecv reports a failure
				}
				if _, err := s.CloseAndRecv(); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestAWarmCallTakesOneRoundTrip(t *testing.T) {
	virtually(t, func(t *testing.T) {
		path := far
		path.BytesPerSecond = 10e9
		c := serveVirtually(t, notes{}).dial(path)
		for _, size := range []int{100, 100 * kib, mib} {
			roundTrip(t, c.client, 1, size)
			for i := range 10 {
				if took := timed(func() { roundTrip(t, c.client, 1, size) }); took > farTrip+time.Millisecond {
					t.Errorf("call %d of %d bytes took %v", i, size, took)
				}
			}
		}
	})
}

func TestIdleCreditIsTakenBack(t *testing.T) {
	virtually(t, func(t *testing.T) {
		srv := serveVirtually(t, notes{}, rpc.MaxMemory(16*mib))
		c := srv.dial(far)
		takeAllCredit(t, c)
		before := srv.used()
		time.Sleep(3 * time.Second)
		if after := srv.used(); before < 2*mib || after > before/2 {
			t.Errorf("the credit went from %d to %d KiB", before/kib, after/kib)
		}
		roundTrip(t, c.client, 1, mib)
	})
}

// takeAllCredit is for a server with 16 MiB.
func takeAllCredit(t *testing.T, c virtualClient) {
	for size := 100 * kib; size < 2*mib; size += size / 4 {
		roundTrip(t, c.client, 1, size)
	}
}

func TestBusyConnectionsShareCredit(t *testing.T) {
	virtually(t, func(t *testing.T) {
		srv := serveVirtually(t, notes{}, rpc.MaxMemory(16*mib))
		first, second := srv.dial(far), srv.dial(far)
		takeAllCredit(t, first)
		var took time.Duration
		for began := time.Now(); time.Since(began) < 5*time.Second; time.Sleep(100 * time.Millisecond) {
			roundTrip(t, first.client, 1, 100)
			took = timed(func() { roundTrip(t, second.client, 1, 600*kib) })
		}
		if took >= 2*farTrip {
			t.Errorf("a call still takes %v", took)
		}
	})
}

// Replies keep the queue of records from ever emptying, while grants and windows pass through it.
func TestAFullLinkIsNotTakenForAPeerThatDoesNotRead(t *testing.T) {
	if race {
		t.Skip("it is slow under -race")
	}
	virtually(t, func(t *testing.T) {
		path := near
		path.BytesPerSecond = 1e6
		c := serveVirtually(t, flood(nil)).dial(path)
		for range 2 {
			s := must(c.Download(t.Context(), &note{Id: 30 * kib}))
			go func() { _ = forEach(s.Recv, discard) }() // until the test ends
		}
		time.Sleep(5 * time.Second)
		// The refusal of a long name counts as many control frames.
		unknown := &rpc.Method{Name: "/" + string(make([]byte, 200))}
		concurrently(50, func(int) {
			for range 120 {
				if _, err := rpc.Call[view](t.Context(), c.conn, unknown, &note{}); !rpc.NotExecuted(err) {
					t.Errorf("got %.200v", err)
					return
				}
			}
		})
		roundTrip(t, c.client, 1, 1)
	})
}

func TestHandlersThatWaitForEachOtherAllRun(t *testing.T) {
	virtually(t, func(t *testing.T) {
		const calls = 8
		var all sync.WaitGroup
		all.Add(calls)
		c := serveVirtually(t, notes{unary: func(_ context.Context, req view) (*note, error) {
			if req.Id() > 0 {
				all.Done()
				all.Wait()
			}
			return echo(req), nil
		}}, rpc.MaxMemory(2*mib)).dial(near)
		roundTrip(t, c.client, 0, mib)
		concurrently(calls, func(i int) { roundTrip(t, c.client, uint64(i+1), 1) })
	})
}

// The first handlers wait for their requests, and the other calls for those handlers.
func TestDownloadsThatWaitToStartLeaveRoomForThoseThatHave(t *testing.T) {
	virtually(t, func(t *testing.T) {
		c, ctx := serveVirtually(t, notes{}, rpc.MaxMemory(64*kib)).dial(near), bounded(t)
		concurrently(100, func(int) {
			if err := kinds["download"](ctx, c.client, &note{Id: 1, Data: noise()[:100*kib]}); err != nil {
				t.Error(err)
			}
		})
	})
}

// A proxy that knows no schema sends a unary call's request and its end apart.
func TestTheEndOfARequestDoesNotWaitForThatRequest(t *testing.T) {
	virtually(t, func(t *testing.T) {
		srv := serveVirtually(t, flood(new(atomic.Int64)), rpc.MaxMemory(256*kib))
		c := srv.dial(near)
		for range 4 {
			s := must(c.Chat(t.Context()))
			srv.work.Go(func() { _ = sendForEver(s.Send, 8*kib) }) // these fill the part for reading ahead
		}
		time.Sleep(time.Second)
		unary := &rpc.Method{Name: "/testsvc.Notes/Unary", ClientStreams: true, Request: testsvc.TypeOfNote, Reply: testsvc.TypeOfNote}
		s := must(rpc.CallClientStream[*note, view](bounded(t), c.conn, unary))
		check(t, s.Send(&note{Data: noise()[:512*kib]}))
		_, err := s.CloseAndRecv()
		check(t, err)
	})
}
