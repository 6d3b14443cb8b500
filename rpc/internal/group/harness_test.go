package group_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const (
	// forever bounds every wait. Only a failing test takes that long.
	forever  = time.Minute
	kib, mib = 1 << 10, 1 << 20
)

type (
	note   = testsvc.Note
	view   = testsvc.NoteView
	result = *rpc.GroupResult[view]
)

var (
	modes = []mcast.Mode{mcast.Switched, mcast.Multicast, mcast.Chain, mcast.FanOut}
	// sharedModes have a feed, and packetModes one on the soft device.
	sharedModes, packetModes = modes[:3], modes[:2]
	// sizes lie on both sides of a packet, a SEND and a stream's window.
	sizes = []int{0, 1, 4000, 4096, 32*kib + 1, 100_003, 5, mib + 1, 300}
	// steady keeps a busy machine from being taken for a slow member.
	steady = rpc.Patience(100 * forever)

	unary = &rpc.Method{Name: "/testsvc.Notes/Unary", Request: testsvc.TypeOfNote, Reply: testsvc.TypeOfNote}
	noise = sync.OnceValue(func() []byte {
		b := make([]byte, 18*mib)
		_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
		return b
	})
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// content is what call id must hold.
func content(id uint64, size int) []byte { return noise()[id%mib:][:size] }

// A replica records the calls that it runs, and checks what it can by itself.
type replica struct {
	testsvc.UnimplementedNotesServer
	t       *testing.T
	name    string
	running atomic.Int32
	// overlaps says that its hook ends its turn.
	overlaps bool

	mu     sync.Mutex
	ids    []uint64
	epochs []transports.Membership
	// hook, if set, runs in the handler.
	hook func(ctx context.Context, req view) error
}

func (r *replica) Unary(ctx context.Context, req view) (*note, error) {
	info, _ := rpc.InfoOf(ctx)
	if info.Conn.Group == nil {
		return &note{Text: "plain"}, nil
	}
	defer r.running.Add(-1)
	if r.running.Add(1) > 1 && !r.overlaps {
		r.t.Errorf("call %d ran beside another", req.Id())
	}
	if !bytes.Equal(req.Data(), content(req.Id(), len(req.Data()))) {
		r.t.Errorf("call %d arrived changed", req.Id())
	}
	r.mu.Lock()
	r.ids = append(r.ids, req.Id())
	if !slices.Contains(r.epochs, *info.Conn.Group) {
		r.epochs = append(r.epochs, *info.Conn.Group)
	}
	hook := r.hook
	r.mu.Unlock()
	if hook != nil {
		if err := hook(ctx, req); err != nil {
			return nil, err
		}
	}
	return &note{Id: req.Id(), Text: r.name}, nil
}

func (r *replica) setHook(hook func(context.Context, view) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hook = hook
}

func (r *replica) seen() ([]uint64, []transports.Membership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ids), slices.Clone(r.epochs)
}

// A rig is some replicas and a group that calls them with the ids 1, 2 and so on.
type rig struct {
	*rpctest.Group
	t        *testing.T
	ctx      context.Context
	replicas []*replica
	servers  []*rpc.Server
	group    *rpc.Group
	last     uint64
}

func newRig(t *testing.T, members int, opts ...rpc.ServerOption) *rig {
	return newRigWith(t, members, func(int, *rpc.Server, *replica) {}, opts...)
}

// newRigWith calls setUp whenever a member starts.
func newRigWith(t *testing.T, members int, setUp func(int, *rpc.Server, *replica), opts ...rpc.ServerOption) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), forever)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, servers: make([]*rpc.Server, members)}
	for i := range members {
		r.replicas = append(r.replicas, &replica{t: t, name: fmt.Sprint("member ", i)})
	}
	r.Group = rpctest.NewGroup(t, members, func(i int, srv *rpc.Server) {
		r.servers[i] = srv
		testsvc.RegisterNotesServer(srv, r.replicas[i])
		setUp(i, srv, r.replicas[i])
	}, opts...)
	return r
}

func (r *rig) dial(mode mcast.Mode, opts ...rpc.GroupOption) *rig {
	r.t.Helper()
	r.group = r.Dial("rc", append([]rpc.GroupOption{rpc.GroupMode(mode), steady}, opts...)...)
	return r
}

func (r *rig) try(ctx context.Context, size int, opts ...rpc.GroupCallOption) (result, error) {
	r.last++
	return rpc.CallGroup[view](ctx, r.group, unary, &note{Id: r.last, Data: content(r.last, size)}, opts...)
}

func (r *rig) call(size int, opts ...rpc.GroupCallOption) result {
	r.t.Helper()
	res, err := r.try(r.ctx, size, opts...)
	if err != nil || res.Reply().Id() != r.last {
		r.t.Fatalf("call %d gave %v, %v; the group is %+v", r.last, res.Reply(), err, r.group.Status())
	}
	return res
}

func (r *rig) wait(res result) []rpc.MemberResult[view] {
	r.t.Helper()
	members, err := res.Wait(r.ctx)
	if err != nil {
		r.t.Fatalf("%v: %+v; the group is %+v", err, members, r.group.Status())
	}
	return members
}

// await waits until the group has this mode, and its members these states.
func (r *rig) await(mode mcast.Mode, states ...mcast.State) (s mcast.Status) {
	r.t.Helper()
	for s = range r.group.Watch(r.ctx) {
		if s.Mode == mode && slices.EqualFunc(s.Members, states, func(m mcast.MemberStatus, want mcast.State) bool { return m.State == want }) {
			return s
		}
	}
	r.t.Fatalf("the group is %+v, want %s with %v", s, mode, states)
	return s
}

// up is the state of a member that keeps up.
func up(mode mcast.Mode) mcast.State {
	if mode == mcast.FanOut {
		return mcast.Unicast
	}
	return mcast.Shared
}

// wantAll checks that these members, or else all, ran every call once and in order.
func (r *rig) wantAll(members ...int) {
	r.t.Helper()
	for i, replica := range r.replicas {
		if ids, _ := replica.seen(); (members == nil || slices.Contains(members, i)) && !slices.Equal(ids, span(1, r.last)) {
			r.t.Errorf("member %d ran %v, want 1 to %d", i, ids, r.last)
		}
	}
}

func span(first, last uint64) (ids []uint64) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}

func each[T any](t *testing.T, values []T, f func(*testing.T, T)) {
	for _, v := range values {
		t.Run(fmt.Sprint(v), func(t *testing.T) { f(t, v) })
	}
}

func wantCode(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !bytes.Contains(fmt.Append(nil, err), []byte(text)) {
		t.Errorf("got %v, want %v with %q", err, code, text)
	}
}
