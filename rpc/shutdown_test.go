package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
)

func TestShutdownFinishesCalls(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		started, proceed, large := make(chan struct{}), make(chan struct{}), pattern(1, 8*mib)
		srv := serve(t, notes{unary: func(ctx context.Context, _ view) (*note, error) {
			close(started)
			<-proceed
			return &note{Data: large}, ctx.Err()
		}})
		c, idle := dial(srv, transport), dial(srv, transport)
		check(t, kinds["download"](bounded(t), idle, nil)) // the server has finished its set-up
		chat := must(c.Chat(bounded(t)))
		called := start(func() error {
			reply, err := c.Unary(bounded(t), nil)
			if err == nil && !bytes.Equal(reply.Data(), large) {
				err = errors.New("the reply changed")
			}
			return err
		})
		await(t, started)
		stopped := start(func() error { return srv.Shutdown(bounded(t)) })

		for _, c := range []client{c, idle} {
			eventually(t, "new calls are refused", func() bool { return kinds["download"](bounded(t), c, nil) != nil })
			for _, call := range kinds {
				wantCode(t, call(bounded(t), c, nil), codes.Unavailable, "shutting down")
			}
		}
		_, err := rpc.Dial(bounded(t), srv.Target(transport))
		wantCode(t, err, codes.Unavailable, "refused")

		srv.SetFaults(rpctest.Faults{Loss: 0.01})
		close(proceed)
		check(t, await(t, called))
		if len(stopped) > 0 {
			t.Error("Shutdown returned while a stream was open")
		}
		check(t, chat.Send(&note{Data: large}))
		if !bytes.Equal(must(chat.Recv()).Data(), large) {
			t.Error("the stream's reply changed")
		}
		check(t, errors.Join(chat.Send(&note{Data: large[:kib]}), chat.CloseSend()))
		check(t, await(t, stopped))
		wantSequence(t, chat.Recv, 1, func(int) []byte { return large[:kib] }) // it outlasts the connection
	})
}

func TestShutdownServesACallInTransit(t *testing.T) {
	over(t, rdmaTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{})
		c := dial(srv, transport)
		roundTrip(t, c, 1, 1)
		srv.SetFaults(rpctest.Faults{Loss: 1})
		upload := must(c.Upload(bounded(t)))
		stopped := start(func() error { return srv.Shutdown(bounded(t)) })
		eventually(t, "the listener is closed", func() bool {
			socket, err := net.Dial("tcp", srv.Addr())
			return err != nil || socket.Close() != nil
		})
		srv.SetFaults(rpctest.Faults{})
		_, err := upload.CloseAndRecv()
		check(t, errors.Join(err, await(t, stopped)))
	})
}

func TestShutdownWaitsForARequestThatWaitsForMemory(t *testing.T) {
	virtually(t, func(t *testing.T) {
		proceed, large := make(chan struct{}), &note{Data: make([]byte, mib)}
		srv := serveVirtually(t, everyKind(func(context.Context) error { <-proceed; return nil }), rpc.MaxMemory(3*mib/2))
		first, second := callWith(t.Context(), srv.dial(near), large), callWith(t.Context(), srv.dial(near), large)
		time.Sleep(time.Second)
		if !rpc.ServerQuota(srv.Server).Short() {
			t.Error("nobody waits for memory")
		}
		stopped := start(func() error { return srv.Shutdown(t.Context()) })
		time.Sleep(time.Minute)
		close(proceed)
		check(t, errors.Join(<-first, <-second, <-stopped))
	})
}

// Every call either succeeds, or is refused without having run.
func TestShutdownUnderLoad(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		ran := make(chan struct{}, mib)
		srv := serve(t, everyKind(func(context.Context) error { ran <- struct{}{}; return nil }))
		clients := []client{dial(srv, transport), dial(srv, transport)}
		for _, c := range clients {
			check(t, kinds["unary"](bounded(t), c, nil)) // the server has finished its set-up
			<-ran
		}
		stopped := start(func() error {
			for len(ran) < 200 && !t.Failed() {
				time.Sleep(time.Millisecond)
			}
			return srv.Shutdown(bounded(t))
		})
		answered := make(chan struct{}, mib)
		concurrently(16, func(i int) {
			for ctx := bounded(t); ; answered <- struct{}{} {
				if _, err := clients[i%2].Unary(ctx, &note{Data: make([]byte, i*8*kib)}); err != nil {
					wantCode(t, err, codes.Unavailable, "shutting down")
					return
				}
			}
		})
		check(t, await(t, stopped))
		if len(ran) != len(answered) {
			t.Errorf("%d handlers ran and %d calls succeeded", len(ran), len(answered))
		}
	})
}

// stuck starts a call whose handler waits for its context.
func stuck(t *testing.T, transport string, call kind) (srv *rpctest.Server, conn *rpc.Conn, called, handled <-chan error) {
	t.Helper()
	started, seen := make(chan struct{}), make(chan error, 1)
	srv = serve(t, everyKind(func(ctx context.Context) error {
		close(started)
		<-ctx.Done()
		seen <- ctx.Err()
		return nil
	}))
	conn = srv.Dial(transport)
	called = start(func() error { return call(t.Context(), newClient(conn), nil) })
	await(t, started)
	return srv, conn, called, seen
}

func wantCancelled(t *testing.T, handled <-chan error) {
	t.Helper()
	if err := await(t, handled); !errors.Is(err, context.Canceled) {
		t.Errorf("the handler's context ended with %v", err)
	}
}

func TestShutdownTimesOut(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		srv, _, called, handled := stuck(t, transport, call)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		if err := srv.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Shutdown returned %v", err)
		}
		wantCode(t, await(t, called), codes.Unavailable, "")
		wantCancelled(t, handled)
	})
}

func TestServerClose(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		srv, conn, called, handled := stuck(t, transport, call)
		check(t, srv.Close())
		wantCode(t, await(t, called), codes.Unavailable, "")
		wantCode(t, call(bounded(t), newClient(conn), nil), codes.Unavailable, "")
		wantCancelled(t, handled)
		check(t, errors.Join(srv.Close(), srv.Shutdown(bounded(t))))
	})
}

func TestClientClose(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		_, conn, called, handled := stuck(t, transport, call)
		check(t, errors.Join(conn.Close(), conn.Close()))
		wantCode(t, await(t, called), codes.Canceled, "closed")
		wantCode(t, call(bounded(t), newClient(conn), nil), codes.Canceled, "closed")
		wantCancelled(t, handled)
	})
}

func TestHandlerClosesItsServer(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv, closed := rpctest.NewServer(t), make(chan error, 1)
		testsvc.RegisterNotesServer(srv, everyKind(func(context.Context) error { closed <- srv.Close(); return nil }))
		_, err := dial(srv, transport).Unary(bounded(t), nil)
		check(t, await(t, closed))
		if status.Code(err) != codes.Unavailable {
			t.Errorf("the call ended with %v", err)
		}
	})
}

func TestCloseFreesThePort(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	srv := rpc.NewServer()
	served := start(func() error { return srv.Serve(listener) })
	check(t, must(rpc.Dial(bounded(t), "tcp://"+listener.Addr().String())).Close())
	check(t, srv.Close())
	if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the listener was still open: %v", err)
	}
	check(t, await(t, served))
	if err := srv.ListenAndServe("127.0.0.1:0"); !errors.Is(err, rpc.ErrServerClosed) {
		t.Errorf("serving again gave %v", err)
	}
}

func TestShutdownEndsASilentSetUp(t *testing.T) {
	srv := serve(t, notes{})
	socket := must(net.Dial("tcp", srv.Addr()))
	defer socket.Close()
	roundTrip(t, dial(srv, "tcp"), 1, 1)                            // by now the first has been accepted
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second) // less than a set-up may take
	defer cancel()
	check(t, srv.Shutdown(ctx))
}

// A holder is a transport whose device takes until release to be given back.
type holder struct {
	transports.Transport
	// finishes says that the set-up succeeds, and the connection's end is what takes long.
	finishes         bool
	reached, release chan struct{}
}

func (h holder) hold() {
	select {
	case h.reached <- struct{}{}:
	default:
	}
	<-h.release
}

func (h holder) Accept(ctx context.Context, _ *transports.Setup) (transports.Link, error) {
	p := newPuppet()
	if h.finishes {
		go func() {
			<-p.started
			_ = p.Close()
		}()
		return heldConn{p, h}, nil
	}
	h.hold()
	return nil, ctx.Err()
}

type heldConn struct {
	transports.Link
	holder holder
}

func (c heldConn) Close() error {
	c.holder.hold()
	return c.Link.Close()
}

func TestCloseWaitsForDevices(t *testing.T) {
	for _, finishes := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			h := holder{newPuppet(), finishes, make(chan struct{}, 1), make(chan struct{})}
			srv := rpc.NewServer(rpc.Transports(h))
			served := servePuppet(srv)
			<-h.reached
			closed := start(srv.Close)
			synctest.Wait()
			if len(closed) > 0 {
				t.Errorf("Close returned before the device was released; the set-up had finished: %v", finishes)
			}
			close(h.release)
			check(t, errors.Join(<-closed, <-served))
		})
	}
}
