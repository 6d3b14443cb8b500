package handshakes

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestNewcomersWaitAndThenEvictTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := New(2, time.Minute), time.Now()
		enter := func(wantAt time.Duration) (context.Context, func()) {
			t.Helper()
			stay, leave, err := l.Enter(t.Context())
			if at := time.Since(began); err != nil || at != wantAt {
				t.Fatalf("entered after %v with %v, want %v", at, err, wantAt)
			}
			return stay, leave
		}
		oldest, leave := enter(0)
		context.AfterFunc(oldest, leave)
		_, leave = enter(0)
		time.AfterFunc(time.Second, leave)
		younger, _ := enter(time.Second)
		enter(time.Minute)
		if cause := context.Cause(oldest); !errors.Is(cause, ErrEvicted) || younger.Err() != nil {
			t.Errorf("the oldest ended with %v, and a younger one with %v", cause, younger.Err())
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, _, err := l.Enter(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a full limiter gave %v", err)
		}
	})
}

func TestCrowdIsWorkedOffAndThenForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots = 4
		l := New(slots, 8*time.Second)
		admit := func(limiterfuls int, want time.Duration) {
			t.Helper()
			began := time.Now()
			for range limiterfuls * slots {
				stay, leave, err := l.Enter(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				context.AfterFunc(stay, leave)
			}
			if took := time.Since(began); took != want {
				t.Errorf("%d limiterfuls of silent running entered in %v, want %v", limiterfuls, took, want)
			}
		}
		admit(11, (8+4+2+7*1)*time.Second)
		time.Sleep(time.Minute)
		admit(2, 4*time.Second)
	})
}

// A failingListener fails with each of its errors in turn, and accepts for a nil one.
type failingListener struct {
	net.Listener // nil
	errs         []error
}

func (l *failingListener) Accept() (socket net.Conn, err error) {
	err, l.errs = l.errs[0], l.errs[1:]
	if err == nil {
		socket, _ = net.Pipe()
	}
	return socket, err
}

func TestAcceptOutwaitsOnlyAShortage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, from, shortages := New(1, time.Minute), &failingListener{errs: []error{syscall.EMFILE, syscall.ENOBUFS, nil, net.ErrClosed}}, 0
		for _, want := range []error{nil, net.ErrClosed} {
			socket, _, _, err := l.Accept(t.Context(), from, func(error) { shortages++ })
			if !errors.Is(err, want) || (socket == nil) != (want != nil) || shortages != 2 {
				t.Errorf("got %v, %v after %d shortages, want the error %v", socket, err, shortages, want)
			}
		}
	})
}
