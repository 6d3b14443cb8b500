package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

var (
	rounds = flag.Int("rounds", len(plans), "how many rounds of kill -9 TestCrashes runs")
	seed   = flag.Uint64("seed", 1, "the seed of TestCrashes")

	errBrokenPromise = errors.New("an acknowledged chunk is lost or corrupt")
)

// plans are taken in turn. The seed chooses the replicas, the moment and the chunks.
var plans = []struct {
	replicas int
	relay    bool
}{{1, false}, {0, true}, {1, true}, {2, false}, {3, true}, {2, true}}

func TestCrashes(t *testing.T) {
	t.Parallel()
	c := newCrasher(t)
	for round := range *rounds {
		if err := c.round(round); err != nil {
			t.Fatalf("seed %d, round %d: %v", *seed, round, err)
		}
	}
	// Each replica must now serve every acknowledged chunk by itself, and hold no torn one.
	for i, p := range c.replicas {
		eventually(t, "the replicas have caught up", func() bool { return p.holds(c.acknowledged...) })
		r, err := newReader(c.targets[i:i+1], patience)
		must(t, err)
		defer r.close()
		buf := make([]byte, maxChunk)
		for bucket := range 256 {
			ids, err := p.disk().list(byte(bucket))
			must(t, err)
			for _, id := range ids {
				_, err := r.read(t.Context(), id, buf)
				must(t, err)
			}
		}
	}
	t.Logf("%d rounds: %d chunks acknowledged; %d kills of replicas left %d calls unanswered and %d files half made; %d kills of the switch; %d packets went to it",
		*rounds, len(c.acknowledged), c.replicaKills, c.cut, c.halfMade, c.switchKills, c.packets)
	if c.cut == 0 || *rounds >= 100 && c.halfMade == 0 {
		t.Error("the kills hit no write in flight")
	}
}

// The rounds prove something only if they catch a store that breaks its promise.
func TestCrashesCatchALiar(t *testing.T) {
	t.Setenv(roleVariable, "liar")
	c := newCrasher(t)
	for round := range 60 {
		if err := c.round(round); errors.Is(err, errBrokenPromise) {
			t.Logf("round %d: %v", round, err)
			return
		} else if err != nil {
			t.Fatal(err)
		}
	}
	t.Error("replicas that acknowledge before they write went unnoticed")
}

type crasher struct {
	*cluster
	t            *testing.T
	writer       *writer
	acknowledged []chunk.Id

	replicaKills, switchKills, cut, halfMade int
	packets                                  uint64
}

func newCrasher(t *testing.T) *crasher {
	c := &crasher{cluster: newCluster(t), t: t}
	t.Cleanup(c.hangUp)
	return c
}

func (c *crasher) hangUp() {
	if c.writer != nil {
		_ = c.writer.group.Close()
	}
}

// round kills during writes, and looks at the disks before the victims restart, since
// catching up would hide what they had lost.
func (c *crasher) round(round int) error {
	t, plan, rng := c.t, plans[round%len(plans)], rand.New(rand.NewPCG(*seed, uint64(round)))
	var victims []*process
	for _, i := range rng.Perm(3)[:plan.replicas] {
		victims = append(victims, c.replicas[i])
	}
	if plan.relay {
		victims = slices.Insert(victims, rng.IntN(len(victims)+1), c.relay)
		c.switchKills++
	}
	c.replicaKills += plan.replicas

	// A group lives through some rounds, so that members rejoin it, but not through
	// all, since it waits ever longer for those that keep failing.
	if round%3 == 0 {
		c.hangUp()
		var err error
		c.writer, err = dialWriter(t.Context(), c.targets, rpc.Switch(c.relay.address), rpc.GroupMode(mcast.Switched), rpc.Patience(5*time.Second))
		must(t, err)
	}
	eventually(t, "all replicas are on the switch", func() bool { return c.switched() > 0 })
	idle := c.switched()
	load := startLoad(t.Context(), c.writer, rng.Uint64())
	defer load.stop()
	before, pause := 2+rng.Int64N(12), time.Duration(rng.Int64N(int64(3*time.Millisecond)))
	eventually(t, "writes go through the switch", func() bool {
		time.Sleep(pause)
		packets := c.switched()
		if load.done.Load() < before || load.inFlight.Load() == 0 || packets == 0 || packets == idle {
			return false
		}
		c.packets += packets - min(idle, packets)
		return true
	})
	for _, p := range victims {
		must(t, p.cmd.Process.Kill())
	}
	for _, p := range victims {
		p.kill()
	}
	after := load.done.Load() + 2*loadWriters
	eventually(t, "the writes after the kill have ended", func() bool { return load.done.Load() >= after })
	load.stop()

	if err := c.audit(load.writes, victims, plan.replicas < 2); err != nil {
		return err
	}
	for _, p := range victims {
		left, _ := os.ReadDir(filepath.Join(p.dir, "tmp"))
		c.halfMade += len(left)
		must(t, p.start())
	}
	return nil
}

// switched is how many packets have gone to the switch, or 0 unless all members are on it.
func (c *crasher) switched() uint64 {
	s := c.writer.group.Status()
	if s.Mode != mcast.Switched || slices.ContainsFunc(s.Members, func(m mcast.MemberStatus) bool { return m.State != mcast.Shared }) {
		return 0
	}
	return s.Feed.Packets
}

// audit holds each replica to its own replies, which is more than a quorum asks.
func (c *crasher) audit(writes []write, victims []*process, quorumLives bool) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	for _, w := range writes {
		members, err := w.result.Wait(ctx)
		if err != nil {
			return err
		}
		copies := 0
		for i, m := range members {
			switch p := c.replicas[i]; {
			case m.Err == nil && !p.holds(w.id):
				return fmt.Errorf("%w: %s on replica %d", errBrokenPromise, nameOf(w.id), i)
			case m.Err == nil:
				copies++
			case rpc.NotExecuted(m.Err) && !quorumLives:
			case !slices.Contains(victims, p):
				return fmt.Errorf("replica %d lives, and failed a write: %w", i, m.Err)
			case !rpc.NotExecuted(m.Err):
				c.cut++
			}
		}
		switch {
		case w.err == nil && copies < 2:
			return fmt.Errorf("%w: %s has %d copies", errBrokenPromise, nameOf(w.id), copies)
		case w.err == nil:
			c.acknowledged = append(c.acknowledged, w.id)
		case quorumLives:
			return fmt.Errorf("a quorum lives, and a write failed: %w", w.err)
		}
	}
	return nil
}

const loadWriters = 4

// A load writes chunks of every size, several at a time, until it is stopped.
type load struct {
	inFlight, done atomic.Int64
	stopped        atomic.Bool
	writers        sync.WaitGroup

	mu     sync.Mutex
	writes []write
}

type write struct {
	id     chunk.Id
	result *rpc.GroupResult[chunk.WriteReplyView]
	err    error
}

func startLoad(ctx context.Context, w *writer, seed uint64) *load {
	l := new(load)
	for i := range uint64(loadWriters) {
		l.writers.Go(func() {
			for rng := rand.New(rand.NewPCG(seed, i)); !l.stopped.Load(); l.done.Add(1) {
				// No two are alike, so that an earlier write cannot stand in for a lost one.
				data := randomBytes(rng.Uint64(), min(16+rng.IntN(2<<rng.IntN(21)), maxChunk))
				l.inFlight.Add(1)
				id, result, err := w.write(ctx, data)
				l.inFlight.Add(-1)
				l.mu.Lock()
				l.writes = append(l.writes, write{id, result, err})
				l.mu.Unlock()
			}
		})
	}
	return l
}

func (l *load) stop() {
	l.stopped.Store(true)
	l.writers.Wait()
}
