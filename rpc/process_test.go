//go:build unix

package rpc_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc"
)

const (
	// noticeWithin is far more than the death of a process takes to notice.
	noticeWithin = 10 * time.Second
	// pause is longer than a running peer may stay silent on the data path, which is the
	// timeout and the second after which a flow counts as stalled.
	pause = shortTimeout + 2*time.Second
)

// stop stops a child, and waits until all its threads have.
func stop(t *testing.T, child *os.Process) {
	t.Helper()
	check(t, child.Signal(syscall.SIGSTOP))
	for {
		if _, err := syscall.Wait4(child.Pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			check(t, err)
			return
		}
	}
}

func TestKilledServer(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		defer bystand(t, dial(serve(t, notes{}), transport))() // it shares the client's device
		server, address := spawn(t, "server")
		c := newClient(must(connect(t, transport, address)))
		idle := must(c.Chat(bounded(t)))
		stop(t, server)
		ctx, cancel := context.WithTimeout(t.Context(), noticeWithin)
		defer cancel()
		calls := []<-chan error{start(func() error { _, err := idle.Recv(); return err })}
		for _, call := range kinds {
			for _, size := range []int{1, 4 * mib} {
				calls = append(calls, start(func() error { return call(ctx, c, &note{Data: make([]byte, size)}) }))
			}
		}
		time.Sleep(20 * time.Millisecond) // most will have started, and the rest must fail too
		check(t, server.Kill())
		for _, call := range calls {
			wantCode(t, await(t, call), codes.Unavailable, "")
		}
	})
}

// A chatEnd is the server's end of a stream, lent to a test.
type chatEnd struct {
	ctx context.Context
	in  receiver
	out sender
}

// spawnClient starts a client process that echoes on a stream, beside a bystander.
func spawnClient(t *testing.T, transport string, opts ...rpc.ServerOption) (child *os.Process, end chatEnd, undisturbed func()) {
	t.Helper()
	ends := make(chan chatEnd, 1)
	srv := serve(t, notes{chat: func(ctx context.Context, in receiver, out sender) error {
		ends <- chatEnd{ctx, in, out}
		<-ctx.Done()
		return nil
	}}, opts...)
	other := dial(srv, transport)
	child, _ = spawn(t, srv.Target(transport))
	return child, await(t, ends), func() { roundTrip(t, other, 1, mib) }
}

func TestKilledClient(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		child, end, undisturbed := spawnClient(t, transport)
		check(t, end.out.Send(patterned(1, 4*mib)))
		check(t, child.Kill())
		select {
		case <-end.ctx.Done():
		case <-time.After(noticeWithin):
			t.Error("the handler was not cancelled")
		}
		undisturbed()
	})
}

func TestPausedPeerKeepsItsConnection(t *testing.T) {
	t.Parallel()
	atOnce(t, rdmaTransports, func(t *testing.T, transport string) {
		atOnce(t, []string{"server", "client"}, func(t *testing.T, paused string) {
			var child *os.Process
			var exchange func() error
			var undisturbed func()
			want := patterned(1, mib)
			received := func(v view, err error) error {
				if err == nil && (len(v.Data()) != mib || !intact(v)) {
					return errors.New("the message changed")
				}
				return err
			}
			if paused == "server" {
				var address string
				child, address = spawn(t, "server")
				c := newClient(must(connect(t, transport, address, rpc.PeerTimeout(shortTimeout))))
				exchange = func() error { return received(c.Unary(bounded(t), want)) }
				undisturbed = bystand(t, dial(serve(t, notes{}), transport))
			} else {
				var end chatEnd
				child, end, undisturbed = spawnClient(t, transport, rpc.PeerTimeout(shortTimeout))
				exchange = func() error { return errors.Join(end.out.Send(want), received(end.in.Recv())) }
			}
			check(t, exchange())

			stop(t, child)
			exchanged := start(exchange)
			time.Sleep(pause)
			undisturbed()
			if len(exchanged) > 0 {
				t.Fatalf("the exchange ended during the pause: %v", <-exchanged)
			}
			check(t, child.Signal(syscall.SIGCONT))
			check(t, await(t, exchanged))
			check(t, exchange())
		})
	})
}

func TestClientLeavesAFrozenServerAndReturns(t *testing.T) {
	t.Parallel()
	atOnce(t, allTransports, func(t *testing.T, transport string) {
		child, address := spawn(t, "server")
		other := newSite(t).start()
		target := transport + "://" + address + "," + other.Addr().String()
		if slices.Contains(rdmaTransports, transport) {
			target += "?device=soft"
		}
		c := clientAt(t, target)
		// Only the child echoes.
		try := func() (childAnswered bool, err error) {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			reply, err := c.Unary(ctx, &note{Id: 7})
			return err == nil && reply.Id() == 7, err
		}
		reachChild := func() {
			eventually(t, "a call reaches the child", func() bool { answered, _ := try(); return answered })
		}
		reachChild()
		reach(t, c, other)

		stop(t, child)
		succeeded := 0
		eventually(t, "calls avoid the frozen server", func() bool {
			succeeded++
			if _, err := try(); err != nil {
				succeeded = 0
			}
			return succeeded == 20
		})
		check(t, child.Signal(syscall.SIGCONT))
		reachChild()
	})
}
