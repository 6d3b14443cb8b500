package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// wantSequence reads n replies, numbered from 0, and then the stream's end.
func wantSequence(t *testing.T, recv func() (view, error), n int, data func(i int) []byte) {
	t.Helper()
	got := 0
	err := forEach(recv, func(reply view) error {
		if reply.Id() != uint64(got) || !bytes.Equal(reply.Data(), data(got)) {
			return fmt.Errorf("a wrong reply, with id %d and %d bytes", reply.Id(), len(reply.Data()))
		}
		got++
		return nil
	})
	if err != nil || got != n {
		t.Errorf("after %d replies of %d: %v", got, n, err)
	}
}

// converse sends n requests of mixed sizes on a stream, while it reads their echoes.
func converse(t *testing.T, c client, sizes []int, n int) {
	t.Helper()
	chat, err := c.Chat(bounded(t))
	if err != nil {
		t.Error(err)
		return
	}
	data := func(i int) []byte { return sharedPattern(uint64(i), sizes[i%len(sizes)]) }
	sent := start(func() error {
		for i := range n {
			if err := chat.Send(&note{Id: uint64(i), Data: data(i)}); err != nil {
				return err
			}
		}
		return chat.CloseSend()
	})
	wantSequence(t, chat.Recv, n, data)
	if err := <-sent; err != nil {
		t.Error(err)
	}
}

func TestServerStream(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{}), transport)
		for _, tc := range []struct{ n, size int }{{0, 0}, {1, 10}, {5000, 100}, {10, mib}} {
			data := pattern(1, tc.size)
			s := must(c.Download(bounded(t), &note{Id: uint64(tc.n), Data: data}))
			wantSequence(t, s.Recv, tc.n, func(int) []byte { return data })
			if _, err := s.Recv(); !errors.Is(err, io.EOF) {
				t.Errorf("a Recv after the end gave %v", err)
			}
		}
	})
}

func TestClientStream(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{}), transport)
		for _, sizes := range [][]int{nil, sizes} {
			s := must(c.Upload(bounded(t)))
			var want []byte
			for i, size := range sizes {
				data := pattern(uint64(i), size)
				want = append(want, data...)
				check(t, s.Send(&note{Data: data}))
			}
			if reply := must(s.CloseAndRecv()); reply.Id() != uint64(len(sizes)) || !bytes.Equal(reply.Data(), want) {
				t.Errorf("the server got %d requests and %d bytes", reply.Id(), len(reply.Data()))
			}
			wantCode(t, s.Send(nil), codes.Internal, "after CloseSend")
		}
	})
}

func TestBidiStreams(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{}), transport)
		concurrently(8, func(int) { converse(t, c, sizes, 2*len(sizes)) })
	})
}

func TestRepliesPrecedeTheError(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{chat: func(_ context.Context, _ receiver, out sender) error {
			return errors.Join(out.Send(&note{Data: make([]byte, mib)}), status.Error(codes.Aborted, "enough"))
		}}), transport)
		chat := must(c.Chat(bounded(t)))
		eventually(t, "Send reports the end", func() bool { return errors.Is(chat.Send(nil), io.EOF) })
		if reply, err := chat.Recv(); len(reply.Data()) != mib {
			t.Errorf("got %d bytes, %v", len(reply.Data()), err)
		}
		_, err := chat.Recv()
		wantCode(t, err, codes.Aborted, "enough")
	})
}

func TestUnreadStreamStallsOnlyItself(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		const total, size = 2000, 16 * kib
		var sent atomic.Int64
		data := pattern(1, size)
		c := dial(serve(t, notes{download: func(_ context.Context, _ view, out sender) (err error) {
			for ; sent.Load() < total && err == nil; sent.Add(1) {
				err = out.Send(&note{Id: uint64(sent.Load()), Data: data})
			}
			return err
		}}), transport)
		s := must(c.Download(bounded(t), nil))
		for before := int64(0); before == 0 || sent.Load() > before; time.Sleep(20 * time.Millisecond) {
			before = sent.Load()
		}
		roundTrip(t, c, 1, mib)
		if n := sent.Load(); n*size > 8*mib {
			t.Errorf("the handler sent %d bytes that nobody read", n*size)
		}
		wantSequence(t, s.Recv, total, func(int) []byte { return data })
	})
}

// A handler that stores an upload at io.EOF must not store part of one.
func TestCancelledUploadHasNoCleanEnd(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		first, ended := make(chan struct{}), make(chan error)
		c := dial(serve(t, notes{upload: func(_ context.Context, in receiver) (*note, error) {
			ended <- forEach(in.Recv, func(view) error { first <- struct{}{}; return nil })
			return nil, nil
		}}), transport)
		for range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			s := must(c.Upload(ctx))
			check(t, s.Send(nil))
			await(t, first)
			cancel()
			if err := s.Send(nil); !errors.Is(err, io.EOF) {
				t.Errorf("a Send after the cancellation gave %v", err)
			}
			_, err := s.CloseAndRecv()
			wantCode(t, err, codes.Canceled, "")
			wantCode(t, await(t, ended), codes.Canceled, "")
		}
	})
}

func TestStreamOutlivesItsHandler(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		late := make(chan error, 2)
		c := dial(serve(t, notes{chat: func(_ context.Context, in receiver, out sender) error {
			go func() {
				_, err := in.Recv()
				late <- err
				late <- out.Send(nil)
			}()
			return nil
		}}, quiet), transport)
		wantSequence(t, must(c.Chat(bounded(t))).Recv, 0, nil)
		wantCode(t, await(t, late), codes.Canceled, "")
		wantCode(t, await(t, late), codes.Canceled, "")
	})
}
