// Package regiontest is what exposed regions must do on any connection. The tests of rpc and
// of the transports run it.
package regiontest

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

const (
	kib, mib = 1 << 10, 1 << 20
	// Size is that of each end's arena.
	Size = 3 * mib
)

// Loopback is an address to serve on.
var Loopback = []string{"127.0.0.1:0"}

// An End is one end of a connection, and an arena of its own.
type End struct {
	rpc.Remote
	Memory []byte
}

// A Pair is both ends of a connection.
type Pair struct {
	Conn           *rpc.Conn
	Client, Server End
}

type greeter struct {
	testsvc.UnimplementedNotesServer
	remotes chan rpc.Remote
}

func (g greeter) Unary(ctx context.Context, req testsvc.NoteView) (*testsvc.Note, error) {
	if req.Id() == 1 {
		g.remotes <- rpc.RemoteOf(ctx)
	}
	return req.Forward(), nil
}

// Serve starts a server with the options. It returns the addresses that it got, and a way to connect to it.
func Serve(t testing.TB, addresses []string, opts ...rpc.ServerOption) (got []string, connect func(target string, opts ...rpc.DialOption) *Pair) {
	srv, g := rpc.NewServer(opts...), greeter{remotes: make(chan rpc.Remote, 1)}
	testsvc.RegisterNotesServer(srv, g)
	t.Cleanup(func() { check(t, srv.Close()) })
	for _, address := range addresses {
		listener, err := net.Listen("tcp", address)
		check(t, err)
		go func() { _ = srv.Serve(listener) }() // a failure shows in Dial
		got = append(got, listener.Addr().String())
	}
	return got, func(target string, opts ...rpc.DialOption) *Pair {
		t.Helper()
		mapped, err := rpc.NewArena(Size)
		check(t, err)
		t.Cleanup(func() { check(t, mapped.Close()) })
		own, err := rpc.RegisterArena(make([]byte, Size))
		check(t, err)
		t.Cleanup(func() { check(t, own.Close()) })
		conn, err := rpc.Dial(Context(t), target, opts...)
		check(t, err)
		t.Cleanup(func() { check(t, conn.Close()) })
		_, err = testsvc.NewNotesClient(conn).Unary(Context(t), &testsvc.Note{Id: 1})
		check(t, err)
		return &Pair{conn, End{conn.Remote(), own.Bytes()}, End{<-g.remotes, mapped.Bytes()}}
	}
}

// Context ends with the test, or after longer than any that passes takes.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Fill gives b bytes that depend on seed.
func Fill(b []byte, seed uint64) {
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b)
}

// Share exposes memory until the test ends.
func (e End) Share(t testing.TB, memory []byte, rights rpc.Rights) *rpc.Region {
	t.Helper()
	region, err := e.Expose(memory, rights)
	check(t, err)
	t.Cleanup(region.Revoke)
	return region
}

// Echo makes a call of size bytes each way. It also orders, for the race detector, what the
// two ends have done to their memory.
func (p *Pair) Echo(t testing.TB, size int) {
	t.Helper()
	data := make([]byte, size)
	Fill(data, 3)
	reply, err := testsvc.NewNotesClient(p.Conn).Unary(Context(t), &testsvc.Note{Data: data})
	if err != nil || !bytes.Equal(reply.Data(), data) {
		t.Fatalf("a call of %d bytes failed, or came back changed: %v", size, err)
	}
}

// Run runs all the checks, with each end as the one that exposes. Rounds is how often revoking
// and deadlines are raced.
func (p *Pair) Run(t *testing.T, seed uint64, rounds int) {
	for _, ends := range [][2]End{{p.Client, p.Server}, {p.Server, p.Client}} {
		p.Move(t, seed, ends[0], ends[1])
		p.refuse(t, ends[0], ends[1])
		p.race(t, seed, rounds, ends[0], ends[1])
	}
	p.Echo(t, 100*kib)
}

// scatter cuts memory into about count ranges with gaps, and deals them other places.
func scatter(random *rand.Rand, memory []byte, count int) (ranges []rpc.Range) {
	slot := len(memory) / count
	for i, there := range random.Perm(count) {
		size := slot - random.IntN(min(slot+1, 5000))
		ranges = append(ranges, rpc.Range{Offset: int64(there*slot + slot - size), Data: memory[i*slot:][:size]})
	}
	return ranges
}

// Move reads and writes batches of several shapes, and checks every byte at both ends.
func (p *Pair) Move(t testing.TB, seed uint64, user, owner End) {
	t.Helper()
	random, region := rand.New(rand.NewPCG(seed, 1)), owner.Share(t, owner.Memory, rpc.Readable|rpc.Writable)
	defer region.Revoke()
	for i, local := range [][]byte{user.Memory, user.Memory, user.Memory[:mib], make([]byte, 300*kib)} {
		there := owner.Memory[:len(local)]
		for _, writes := range []bool{false, true} {
			ranges := scatter(random, local, []int{1, 150, 1500, 3}[i])
			Fill(local, random.Uint64())
			Fill(there, random.Uint64())
			wantHere, wantThere := bytes.Clone(local), bytes.Clone(there)
			move, slot := user.Read, len(local)/len(ranges)
			for j, r := range ranges {
				if writes {
					move = user.Write
					copy(wantThere[r.Offset:], r.Data)
				} else {
					copy(wantHere[j*slot:][:len(r.Data)], there[r.Offset:])
				}
			}
			p.Echo(t, 0)
			check(t, move(Context(t), region.Handle(), ranges...))
			p.Echo(t, 0)
			if !bytes.Equal(local, wantHere) || !bytes.Equal(there, wantThere) {
				t.Fatalf("seed %d: a batch of %d ranges, writing %v, left wrong bytes", seed, len(ranges), writes)
			}
		}
	}
}

// refuse checks that a bad operation fails alone, and touches nothing.
func (p *Pair) refuse(t *testing.T, user, owner End) {
	Fill(owner.Memory[:mib], 1)
	before, ctx := bytes.Clone(owner.Memory[:mib]), Context(t)
	readable, writable := owner.Share(t, owner.Memory[kib:][:100*kib], rpc.Readable), owner.Share(t, owner.Memory[200*kib:][:100*kib], rpc.Writable)
	stale, mine := owner.Share(t, owner.Memory[:mib], rpc.Readable|rpc.Writable), user.Share(t, user.Memory[2*mib:], rpc.Readable)
	block := func(offset int64, size int) rpc.Range { return rpc.Range{Offset: offset, Data: user.Memory[:size]} }
	p.Echo(t, 0)
	check(t, user.Read(ctx, stale.Handle(), block(0, 64*kib)))
	stale.Revoke()
	clear(user.Memory[:mib])

	var bystander sync.WaitGroup
	bystander.Go(func() {
		for range 10 {
			got := user.Memory[mib:][:100*kib]
			if err := user.Read(ctx, readable.Handle(), rpc.Range{Data: got}); err != nil || !bytes.Equal(got, before[kib:][:100*kib]) {
				t.Errorf("a read beside bad ones failed, or got wrong bytes: %v", err)
			}
		}
	})
	for _, c := range []struct {
		name string
		err  error
		want codes.Code
	}{
		{"a stale read", user.Read(ctx, stale.Handle(), block(0, 64*kib)), codes.NotFound},
		{"a stale write", user.Write(ctx, stale.Handle(), block(0, mib)), codes.NotFound},
		{"no handle", user.Read(ctx, 0, block(0, 1)), codes.NotFound},
		{"a handle of this end", user.Read(ctx, mine.Handle(), block(0, 1)), codes.NotFound},
		{"a write without the right", user.Write(ctx, readable.Handle(), block(0, 50*kib)), codes.PermissionDenied},
		{"a read without the right", user.Read(ctx, writable.Handle(), block(0, 50*kib)), codes.PermissionDenied},
		{"a read past the end", user.Read(ctx, readable.Handle(), block(0, 10), block(1, 100*kib)), codes.OutOfRange},
		{"a write past the end", user.Write(ctx, writable.Handle(), block(0, 10), block(100*kib, 1)), codes.OutOfRange},
		{"a write before the start", user.Write(ctx, writable.Handle(), block(-1, 2)), codes.OutOfRange},
		{"an offset that overflows", user.Write(ctx, writable.Handle(), block(1<<63-1, 2)), codes.OutOfRange},
		{"no bytes", user.Write(ctx, writable.Handle(), block(0, 0)), codes.OK},
	} {
		if status.Code(c.err) != c.want {
			t.Errorf("%s: got %v, want %v", c.name, c.err, c.want)
		}
	}
	bystander.Wait()
	p.Echo(t, 0)
	if !bytes.Equal(owner.Memory[:mib], before) || !isAll(user.Memory[:mib], 0) {
		t.Error("a refused operation changed memory")
	}
}

func isAll(b []byte, value byte) bool { return bytes.Count(b, []byte{value}) == len(b) }

func set(b []byte, value byte) { copy(b, bytes.Repeat([]byte{value}, len(b))) }

// race ends transfers at random moments, at once gives their memory another use, and checks after
// later traffic that nothing has touched it or passed it on.
func (p *Pair) race(t *testing.T, seed uint64, rounds int, user, owner End) {
	const sent, private, newer = 1, 2, 3
	random := rand.New(rand.NewPCG(seed, 2))
	local, there := user.Memory[:2*mib], owner.Memory[:2*mib]
	other := owner.Share(t, owner.Memory[2*mib:], rpc.Readable|rpc.Writable)
	took := time.Millisecond
	for round := range rounds {
		writes, revokes := round%2 == 1, round%4 < 2
		move, source, target := user.Read, there, local
		if writes {
			move, source, target = user.Write, local, there
		}
		set(source, sent)
		clear(target)
		region := owner.Share(t, there, rpc.Readable|rpc.Writable)
		p.Echo(t, 0)
		check(t, user.Read(Context(t), region.Handle(), rpc.Range{Data: user.Memory[2*mib:][:1]})) // set-up is not what is raced
		ranges := []rpc.Range{{Data: local[:mib]}, {Offset: mib, Data: local[mib:]}}
		ctx, cancel := context.WithCancel(Context(t))
		ended, start := make(chan struct{}), time.Now()
		time.AfterFunc(time.Duration(random.Int64N(int64(took))), func() {
			defer close(ended)
			if revokes {
				region.Revoke()
				set(there, private)
			} else {
				cancel()
			}
		})
		err := move(ctx, region.Handle(), ranges...)
		if err == nil {
			took = time.Since(start)
		} else {
			took += took / 4
		}
		mine := bytes.Clone(local)
		set(local, private)
		<-ended
		cancel()
		if writes && !revokes {
			set(user.Memory[2*mib:], newer)
			check(t, user.Write(Context(t), region.Handle(), rpc.Range{Offset: mib, Data: user.Memory[2*mib:]}))
		}
		after := rpc.Range{Data: user.Memory[2*mib:][:200*kib]}
		check(t, user.Read(Context(t), other.Handle(), after))
		check(t, user.Write(Context(t), other.Handle(), after))
		p.Echo(t, 0)
		region.Revoke()

		fault := ""
		switch code := status.Code(err); {
		case code != codes.OK && code != map[bool]codes.Code{true: codes.NotFound, false: codes.Canceled}[revokes]:
			fault = "it failed with another error"
		case !isAll(local, private), revokes && !isAll(there, private):
			fault = "memory was written to after it had been given back"
		case !writes && err == nil && !isAll(mine, sent):
			fault = "a read succeeded with wrong bytes"
		case !writes && bytes.Contains(mine, []byte{private}), writes && !revokes && bytes.Contains(there, []byte{private}):
			fault = "memory was read after it had been given back"
		case writes && !revokes && !isAll(there[mib:], newer):
			fault = "a cancelled write landed over a later one"
		}
		if fault != "" {
			t.Fatalf("seed %d, round %d, writing %v, revoking %v: %s (%v)", seed, round, writes, revokes, fault, err)
		}
	}
}
