package group_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A pooler replies from a buffer that it gives back as it returns, for its next call to overwrite.
type pooler struct {
	testsvc.UnimplementedNotesServer
	pool *sync.Pool
}

func (p pooler) Unary(_ context.Context, req view) (*note, error) {
	b := p.pool.Get().(*[]byte)
	defer p.pool.Put(b)
	*b = append((*b)[:0], content(req.Id(), pooledSize(req.Id()))...)
	return &note{Id: req.Id(), Data: *b}, nil
}

func pooledSize(id uint64) int { return []int{512, 4 * kib, 30 * kib, 256 * kib}[id%4] }

// Many callers keep replies waiting for the sender's window while the next handlers run.
func TestAHandlerMayGiveItsReplyBufferBack(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 0)
		r.Group = rpctest.NewGroup(t, 2, func(_ int, srv *rpc.Server) {
			// Members share no pool, since a handler that runs beside another is not the framework's to stop.
			testsvc.RegisterNotesServer(srv, pooler{pool: &sync.Pool{New: func() any { return new([]byte) }}})
		})
		r.dial(mode)
		var callers sync.WaitGroup
		for caller := range uint64(32) {
			callers.Go(func() {
				for id := caller * 9; id < caller*9+9; id++ {
					res, err := rpc.CallGroup[view](r.ctx, r.group, unary, &note{Id: id})
					for _, m := range res.Members() {
						if err != nil || !bytes.Equal(m.Reply.Data(), content(id, pooledSize(id))) {
							t.Errorf("the reply to call %d is not its own; the error is %v", id, err)
						}
					}
				}
			})
		}
		callers.Wait()
	})
}

func TestMetadataFollowsEachEndsLimit(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 2, rpc.MaxMetadataSize(300*kib)).dial(mode, rpc.MaxMetadataSize(200*kib))
		for _, replica := range r.replicas {
			replica.setHook(func(ctx context.Context, _ view) error {
				return rpc.SetTrailer(ctx, metadata.MD{"got": metadata.ValueFromIncomingContext(ctx, "key")})
			})
		}
		with := func(size int) (result, error) {
			return r.try(metadata.AppendToOutgoingContext(r.ctx, "key", strings.Repeat("v", size)), 1)
		}
		if res, err := with(150 * kib); err != nil || len(res.Members()[1].Trailer["got"][0]) != 150*kib {
			t.Fatalf("metadata within both limits gave %v", err)
		}
		_, err := with(250 * kib)
		wantCode(t, err, codes.ResourceExhausted, "limit of 204800; raise rpc.MaxMetadataSize")
		_, err = with(500 * kib)
		wantCode(t, err, codes.ResourceExhausted, "limit of 307200 at "+r.Targets("rc")[0]+"; raise rpc.MaxMetadataSize")
		if !rpc.NotExecuted(err) {
			t.Error("a call that no member was sent may have run")
		}
		r.last--
		r.call(1)
		r.wantAll()
		r.await(mode, up(mode), up(mode))
	})
}

func TestRepliesFollowTheSendersLimits(t *testing.T) {
	t.Parallel()
	r := newVerboseRig(t, 2).dial(mcast.FanOut, rpc.MaxMessageSize(kib))
	for range 2 {
		_, err := r.try(r.ctx, 1)
		wantCode(t, err, codes.ResourceExhausted, "raise rpc.MaxMessageSize")
	}
}

func TestLargeStatusDetailsKeepTheirCode(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1).dial(mcast.FanOut)
	for size, kept := range map[int]int{100 * kib: 1, 17 * mib: 0} {
		s, err := status.New(codes.NotFound, "gone").WithDetails(wrapperspb.Bytes(content(0, size)))
		if err != nil {
			t.Fatal(err)
		}
		r.replicas[0].setHook(func(context.Context, view) error { return s.Err() })
		res, _ := r.try(r.ctx, 1)
		got := status.Convert(r.wait(res)[0].Err)
		if got.Code() != codes.NotFound || len(got.Details()) != kept {
			t.Errorf("details of %d bytes gave %v with %d details", size, got.Err(), len(got.Details()))
		}
	}
}

func TestAMemberThatCannotTakeAReplayIsBehind(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, rpc.MaxMetadataSize(mib)).dial(mcast.FanOut, rpc.ManualRejoin())
	small := rpctest.NewGroup(t, 1, func(int, *rpc.Server) {}, rpc.MaxMetadataSize(kib))
	target := small.Targets("rc")[0]
	small.Kill(0)
	wantCode(t, r.group.Add(r.ctx, target), codes.Unavailable, target)
	if _, err := r.try(metadata.AppendToOutgoingContext(r.ctx, "key", strings.Repeat("v", 100*kib)), 1, rpc.Quorum(1)); err != nil {
		t.Fatal(err)
	}
	small.Restart(0)
	wantCode(t, r.group.Add(r.ctx, target), codes.FailedPrecondition, "raise rpc.MaxMetadataSize")
}

func TestOnlyUnaryMethodsAreServed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1).dial(mcast.FanOut)
	for _, m := range r.servers[0].Methods() {
		if !strings.HasPrefix(m.Name, "/testsvc.") {
			t.Errorf("the server lists %s", m.Name)
		}
		if m.ClientStreams || m.ServerStreams {
			_, err := rpc.CallGroup[view](r.ctx, r.group, &rpc.Method{Name: m.Name, Reply: unary.Reply}, nil)
			wantCode(t, err, codes.Unimplemented, "one request and one reply")
		}
	}
	r.call(1)
}

// A second Add says nothing of the calls that were made since the application caught the member up.
func TestARepeatedAddDoesNotSkipCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2)
	p := r.dialThroughProxy(mcast.FanOut, rpc.ManualRejoin())
	target := r.group.Status().Members[1].Target
	p.setCut(true)
	r.awaitUp(1, false)
	wantCode(t, r.group.Add(r.ctx, target), codes.Unavailable, target)
	r.call(1, rpc.Quorum(1))
	p.setCut(false)
	if err := r.group.Add(r.ctx, target); !errors.Is(err, mcast.ErrBehind) {
		t.Fatalf("Add gave %v", err)
	}
	r.wantNoQuorum()
	r.admit(1, 0)
	r.call(1)
	r.wantRan(1, 1, 2)
}
