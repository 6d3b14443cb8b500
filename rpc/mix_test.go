package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/linktest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

var mixSeeds = flag.Int("mixes", 12, "how many seeds TestRandomMixes tries")

const (
	largestMixed = 600 * kib
	// mixPatience is in virtual time, which passes only when all are waiting.
	mixPatience = 30 * time.Minute
)

var noise = sync.OnceValue(func() []byte { return pattern(1, largestMixed+kib) })

// A script is what both ends do in one call. They derive it from the id in its first request.
type script struct {
	id       uint64
	kind     string
	requests []int
	replies  []int
	// An end pauses before it reads each message. One that stalls stops after the first, until
	// the call is cancelled.
	handlerPause, callerPause   time.Duration
	handlerStalls, callerStalls bool
	// cancelAfter is 0 for a call that must succeed.
	cancelAfter time.Duration
	byDeadline  bool
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func newScript(id uint64) script {
	r := rand.New(rand.NewPCG(id, 0))
	s := script{id: id, kind: pick(r, "unary", "unary", "download", "upload", "chat"), byDeadline: r.IntN(2) == 0}
	messages := func(streams bool) []int {
		sizes := make([]int, 1)
		if streams {
			sizes = make([]int, 1+r.IntN(12))
		}
		for i := range sizes {
			sizes[i] = r.IntN(pick(r, 100, 100, 4*kib, 40*kib, 40*kib, 150*kib, largestMixed))
		}
		return sizes
	}
	s.requests, s.replies = messages(s.kind == "upload" || s.kind == "chat"), messages(s.kind == "download" || s.kind == "chat")
	s.handlerPause, s.callerPause = pick(r, 0, 0, 0, time.Millisecond, 20*time.Millisecond), pick(r, 0, 0, 0, time.Millisecond, 20*time.Millisecond)
	switch r.IntN(8) {
	case 0:
		s.handlerStalls, s.cancelAfter = true, time.Second
	case 1:
		s.callerStalls, s.cancelAfter = true, time.Second
	case 2, 3:
		s.cancelAfter = 1 + time.Duration(r.Int64N(int64(pick(r, time.Millisecond, 30*time.Millisecond))))
	}
	return s
}

func (s *script) data(i int, sizes []int) []byte { return noise()[(s.id+uint64(i))%kib:][:sizes[i]] }

// send spoils each message's memory as soon as that is allowed.
func (s *script) send(sizes []int, send func(testsvc.NoteOrView) error) error {
	for i := range sizes {
		data := bytes.Clone(s.data(i, sizes))
		err := send(&note{Id: s.id, Data: data})
		clear(data)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *script) verify(t *testing.T, i int, sizes []int, v view) {
	if i >= len(sizes) || v.Id() != s.id || !bytes.Equal(v.Data(), s.data(i, sizes)) {
		t.Errorf("message %d is wrong in %+v", i, s)
	}
}

// read takes the messages after the first.
func (s *script) read(ctx context.Context, t *testing.T, sizes []int, pause time.Duration, stalls bool, recv func() (view, error)) error {
	if stalls {
		<-ctx.Done()
		return status.FromContextError(ctx.Err()).Err()
	}
	for i := 1; ; i++ {
		time.Sleep(pause)
		v, err := recv()
		if errors.Is(err, io.EOF) {
			if i != len(sizes) {
				t.Errorf("a stream ended after %d messages in %+v", i, s)
			}
			return nil
		} else if err != nil {
			return err
		}
		s.verify(t, i, sizes, v)
	}
}

func replying(out sender) func(testsvc.NoteOrView) error {
	return func(reply testsvc.NoteOrView) error { return out.Send(reply.(*note)) }
}

func scripted(t *testing.T) notes {
	begin := func(first view) *script {
		s := newScript(first.Id())
		s.verify(t, 0, s.requests, first)
		time.Sleep(s.handlerPause)
		return &s
	}
	reply := func(s *script) *note { return &note{Id: s.id, Data: s.data(0, s.replies)} }
	return notes{
		unary: func(ctx context.Context, req view) (*note, error) {
			s := begin(req)
			if s.handlerStalls {
				<-ctx.Done()
			}
			return reply(s), nil
		},
		download: func(_ context.Context, req view, out sender) error {
			s := begin(req)
			return s.send(s.replies, replying(out))
		},
		upload: func(ctx context.Context, in receiver) (*note, error) {
			first, err := in.Recv()
			if err != nil {
				return nil, err
			}
			s := begin(first)
			return reply(s), s.read(ctx, t, s.requests, s.handlerPause, s.handlerStalls, in.Recv)
		},
		chat: func(ctx context.Context, in receiver, out sender) error {
			first, err := in.Recv()
			if err != nil {
				return err
			}
			s := begin(first)
			sent := start(func() error { return s.send(s.replies, replying(out)) })
			if err := s.read(ctx, t, s.requests, s.handlerPause, s.handlerStalls, in.Recv); err != nil {
				return err
			}
			return <-sent
		},
	}
}

func (s *script) call(ctx context.Context, t *testing.T, c client) error {
	var opts []rpc.CallOption
	if s.id%3 == 0 {
		var lease rpc.Lease
		defer lease.Release()
		opts = append(opts, rpc.Borrow(&lease))
	}
	only := func(v view, err error) error {
		if err == nil {
			s.verify(t, 0, s.replies, v)
		}
		return err
	}
	all := func(recv func() (view, error)) error {
		if err := only(recv()); err != nil {
			return err
		}
		return s.read(ctx, t, s.replies, s.callerPause, s.callerStalls, recv)
	}
	switch s.kind {
	case "unary":
		return s.send(s.requests, func(req testsvc.NoteOrView) error { return only(c.Unary(ctx, req, opts...)) })
	case "download":
		return s.send(s.requests, func(req testsvc.NoteOrView) error {
			stream, err := c.Download(ctx, req, opts...)
			if err != nil {
				return err
			}
			clear(req.(*note).Data)
			return all(stream.Recv)
		})
	case "upload":
		stream, err := c.Upload(ctx, opts...)
		if err != nil {
			return err
		}
		_ = s.send(s.requests, stream.Send) // CloseAndRecv reports a failure
		return only(stream.CloseAndRecv())
	}
	stream, err := c.Chat(ctx, opts...)
	if err != nil {
		return err
	}
	sent := start(func() error { return errors.Join(s.send(s.requests, stream.Send), stream.CloseSend()) })
	defer func() { <-sent }() // Recv reports a failure
	return all(stream.Recv)
}

// play makes the call, which may fail only as the script says, or on a connection that is cut.
func (s *script) play(t *testing.T, c client, cut bool) {
	ctx, cancel := context.WithTimeout(t.Context(), mixPatience)
	defer cancel()
	if s.cancelAfter > 0 && s.byDeadline {
		ctx, cancel = context.WithTimeout(ctx, s.cancelAfter)
		defer cancel()
	} else if s.cancelAfter > 0 {
		defer time.AfterFunc(s.cancelAfter, cancel).Stop()
	}
	switch err := s.call(ctx, t, c); {
	case err == nil:
	case s.cancelAfter > 0 && (status.Code(err) == codes.Canceled || status.Code(err) == codes.DeadlineExceeded):
	case cut && (status.Code(err) == codes.Canceled || status.Code(err) == codes.Unavailable):
	default:
		t.Errorf("%v in %+v", err, s)
	}
}

func TestRandomMixes(t *testing.T) {
	for seed := range uint64(*mixSeeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			virtually(t, func(t *testing.T) { runMix(t, rand.New(rand.NewPCG(seed, 1))) })
		})
	}
}

func runMix(t *testing.T, r *rand.Rand) {
	limits := []int64{64 * kib, 256 * kib, mib, 4 * mib, 64 * mib}
	limit := pick(r, limits...)
	opts := []rpc.ServerOption{rpc.MaxMemory(limit)}
	if r.IntN(2) == 0 {
		opts = append(opts, rpc.BorrowRequests())
	}
	srv := serveVirtually(t, scripted(t), opts...)
	conns, callers := 1+r.IntN(4), 1+r.IntN(12)

	var calls sync.WaitGroup
	for range conns {
		srv.plain = r.IntN(3) == 0
		lag := func() time.Duration { return pick(r, 0, 0, 300*time.Microsecond, 3*time.Millisecond) }
		c := srv.dial(linktest.Path{
			Delay: lag(), RecordDelay: lag(), ChunkDelay: lag(), BytesPerSecond: pick(r, 20*mib, 1000*mib), Eager: r.IntN(2) == 0,
			Record: pick(r, 1000, 4*kib, 40*kib), Chunk: pick(r, 5000, 64*kib, 256*kib),
		}, rpc.MaxMemory(pick(r, limits...)))
		cut := r.IntN(5) == 0
		if cut {
			time.AfterFunc(time.Duration(r.IntN(100))*time.Millisecond, func() { _ = c.conn.Close() })
		}
		for range callers {
			first := r.Uint64()
			calls.Go(func() {
				for i := range uint64(5) {
					s := newScript(first + i)
					s.play(t, c.client, cut)
				}
			})
		}
	}

	// Beyond the quota there may be: one message that opens a call, one that is a stream's only
	// request, and one that a reader is waiting for; 4 KiB of credit for each connection; a streaming
	// handler; and what handlers have returned, which is counted apart.
	quota, done := rpc.ServerQuota(srv.Server), start(func() error { calls.Wait(); return nil })
	most, mostReplies := limit+int64(3*(largestMixed+kib)+(conns+1)*4*kib), limit+int64(conns*(callers*(largestMixed+8*kib)+256*kib))
	for tick := 50 * time.Microsecond; len(done) == 0; tick += tick / 100 {
		if replies, others := quota.Held(); others > most || replies > mostReplies {
			t.Errorf("a quota of %d holds %d bytes of replies and %d others", limit, replies, others)
			break
		}
		time.Sleep(tick)
	}
	<-done
}
