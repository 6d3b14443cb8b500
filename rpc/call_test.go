package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

func TestUnary(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{}), transport)
		for i, size := range sizes {
			roundTrip(t, c, uint64(i), size)
		}
		if reply, err := c.Unary(bounded(t), nil); err != nil || reply.String() != "{}" {
			t.Errorf("a nil request gave %v, %v", reply, err)
		}
	})
}

func TestManyCallsAtOnce(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{}), transport)
		concurrently(64, func(i int) {
			for j := range 10 {
				roundTrip(t, c, uint64(i*100+j), sizes[(i+j)%(len(sizes)-1)])
			}
			for name, call := range kinds {
				if err := call(bounded(t), c, &note{Id: 3, Data: pattern(1, 100*i)}); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
		})
	})
}

// No handler returns until all have started, so none may wait for another.
func TestBlockedHandlersHoldUpNoOthers(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		const calls = 200
		var started sync.WaitGroup
		started.Add(calls)
		c := dial(serve(t, notes{unary: func(_ context.Context, req view) (*note, error) {
			started.Done()
			started.Wait()
			return echo(req), nil
		}}), transport)
		concurrently(calls, func(i int) { roundTrip(t, c, uint64(i), 10) })
	})
}

func TestStatusWithDetails(t *testing.T) {
	want := must(status.New(codes.FailedPrecondition, "größe: 100%\n").WithDetails(&errdetails.ErrorInfo{Reason: "FULL"}))
	overAll(t, func(t *testing.T, transport string, call kind) {
		c := dial(serve(t, everyKind(func(context.Context) error { return want.Err() })), transport)
		if got := status.Convert(call(bounded(t), c, nil)); !proto.Equal(got.Proto(), want.Proto()) {
			t.Errorf("got %v, want %v", got.Proto(), want.Proto())
		}
	})
}

func TestCodesOfOtherErrors(t *testing.T) {
	huge := &errdetails.DebugInfo{Detail: strings.Repeat("x", 70*kib)}
	for _, tc := range []struct {
		err  error
		code codes.Code
		text string
	}{
		{errors.New("plain"), codes.Unknown, "plain"},
		{io.EOF, codes.Unknown, "EOF"},
		{errors.New("not UTF-8: \xff"), codes.Unknown, "not UTF-8: \uFFFD"},
		{errors.New(strings.Repeat("long", mib)), codes.Unknown, "longlong"},
		{fmt.Errorf("load: %w", status.Error(codes.NotFound, "gone")), codes.NotFound, "load: "},
		{fmt.Errorf("load: %w", context.DeadlineExceeded), codes.DeadlineExceeded, "load: "},
		{context.Canceled, codes.Canceled, ""},
		{must(status.New(codes.Aborted, "").WithDetails(huge)).Err(), codes.Aborted, ""},
	} {
		c := dial(serve(t, everyKind(func(context.Context) error { return tc.err })), "tcp")
		for _, call := range kinds {
			wantCode(t, call(bounded(t), c, nil), tc.code, tc.text)
		}
	}
}

func TestUnimplemented(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		srv := rpctest.NewServer(t)
		c := dial(srv, transport)
		wantCode(t, call(bounded(t), c, &note{Data: make([]byte, mib)}), codes.Unimplemented, `no method "/testsvc.Notes/`)
		testsvc.RegisterNotesServer(srv, testsvc.UnimplementedNotesServer{})
		wantCode(t, call(bounded(t), c, nil), codes.Unimplemented, "does not implement /testsvc.Notes/")
	})
}

func TestRegisterTwicePanics(t *testing.T) {
	srv := serve(t, notes{})
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "is registered twice") {
			t.Errorf("got the panic %s", got)
		}
	}()
	testsvc.RegisterNotesServer(srv, notes{})
}

func TestPanicBecomesInternal(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		log := make(logLines, 8)
		srv := serve(t, everyKind(func(context.Context) error { panic("secret") }), rpc.Logger(slog.New(slog.NewTextHandler(log, nil))))
		c := dial(srv, transport)
		for range 2 { // the connection outlives the first
			err := call(bounded(t), c, nil)
			wantCode(t, err, codes.Internal, "panicked")
			if strings.Contains(fmt.Sprint(err), "secret") {
				t.Errorf("the client was told the panic's value: %v", err)
			}
			if line := await(t, log); !strings.Contains(line, "secret") || !strings.Contains(line, "call_test.go") {
				t.Errorf("the log lacks the value or the stack: %s", line)
			}
		}
	})
}

type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestGoexitBecomesInternal(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		c := dial(serve(t, everyKind(func(context.Context) error { runtime.Goexit(); return nil })), transport)
		for range 3 { // the first may take the polling goroutine with it
			wantCode(t, call(bounded(t), c, nil), codes.Internal, "without returning")
		}
	})
}

func TestPanicsDisturbNoOtherConnection(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{unary: func(_ context.Context, req view) (*note, error) {
			if req.Id() == 0 {
				runtime.Goexit()
			}
			panic("oh")
		}}, quiet)
		defer bystand(t, dial(srv, transport))()
		c := dial(srv, transport)
		concurrently(20, func(i int) {
			_, err := c.Unary(bounded(t), &note{Id: uint64(i % 2)})
			wantCode(t, err, codes.Internal, "")
		})
	})
}

func TestHandlerKnowsItsCall(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		conn := serve(t, notes{unary: func(ctx context.Context, _ view) (*note, error) {
			info, _ := rpc.InfoOf(ctx)
			p, _ := peer.FromContext(ctx)
			info.Stats() // on the polling goroutine, this must not deadlock
			return &note{Text: fmt.Sprint(info.Method.Name, " ", info.Conn.Transport, " ", p.Addr)}, nil
		}}).Dial(transport)
		got := must(newClient(conn).Unary(bounded(t), nil)).Text()
		if want := fmt.Sprint("/testsvc.Notes/Unary ", transport, " ", conn.Info().Local); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
	if _, ok := rpc.InfoOf(t.Context()); ok {
		t.Error("InfoOf took a test's context for a handler's")
	}
}

// Each call goes on to the next server, which in a ring of one is its own, over
// the very connection that it came by.
func TestHandlersMakeCalls(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		for _, servers := range []int{1, 2} {
			ring := make([]client, servers)
			joined := make(chan struct{})
			for i := range ring {
				ring[i] = dial(serve(t, notes{unary: func(ctx context.Context, req view) (*note, error) {
					<-joined
					if req.Id() == 0 {
						return echo(req), nil
					}
					reply, err := ring[(i+1)%servers].Unary(ctx, &note{Id: req.Id() - 1, Data: req.Data()})
					return reply.Forward(), err
				}}, rpc.BorrowRequests()), transport)
			}
			close(joined)
			concurrently(len(sizes), func(i int) {
				data := pattern(uint64(i), sizes[i])
				if reply, err := ring[0].Unary(bounded(t), &note{Id: 5, Data: data}); err != nil || !bytes.Equal(reply.Data(), data) {
					t.Errorf("%d bytes through %d servers came back as %d, %v", len(data), servers, len(reply.Data()), err)
				}
			})
		}
	})
}

func TestForwardingViews(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{unary: func(_ context.Context, req view) (*note, error) {
			if req.HasInner() {
				return req.Inner().Forward(), nil
			}
			return &note{Text: "wrapped", Inner: req.Forward()}, nil
		}}, rpc.BorrowRequests()), transport)
		for _, size := range sizes {
			data := pattern(3, size)
			wrapped := must(c.Unary(bounded(t), &note{Id: 9, Data: data}))
			got := must(c.Unary(bounded(t), wrapped))
			if wrapped.Text() != "wrapped" || got.Id() != 9 || !bytes.Equal(got.Data(), data) {
				t.Errorf("%d bytes changed on their way", size)
			}
		}
	})
}

// Only the race detector can fail this.
func TestACallOrdersMemoryInOneProcess(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		var shared uint64
		srv := rpctest.NewServer(t)
		testsvc.RegisterNotesServer(srv, notes{unary: func(context.Context, view) (*note, error) {
			shared++
			return &note{Id: shared}, nil
		}})
		c := newClient(srv.Dial(transport))
		for range 100 {
			shared++
			if reply := must(c.Unary(t.Context(), nil)); reply.Id() != shared {
				t.Fatalf("got %d, want %d", reply.Id(), shared)
			}
		}
	})
}
