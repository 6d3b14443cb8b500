package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc64"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

var (
	upsets = flag.Int("upsets", 22, "how many things go wrong in each mode of TestFaults")
	seed   = flag.Uint64("seed", 1, "the seed of TestFaults")
)

// A state is the model's log, without its empty entries.
type state struct {
	length int
	digest uint64
}

var table = crc64.MakeTable(crc64.ISO)

func (s state) with(entry string) state {
	return state{s.length + 1, crc64.Update(s.digest, table, []byte(entry))}
}

// An append's input is its entry, and its output the entry's place. A read's output is a state.
var model = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(before, input, output any) (bool, any) {
		if entry, isAppend := input.(string); isAppend {
			return output == before.(state).length, before.(state).with(entry)
		}
		return output == before, before
	},
}

// A trial is two writers that compete for a cluster.
type trial struct {
	*cluster
	t       *testing.T
	mode    mcast.Mode
	writers [2]*contender
	// clock orders the events of the history.
	clock atomic.Int64
	// switchStopped drops the packets that writers send to the switch.
	switchStopped atomic.Bool

	mu      sync.Mutex
	history []porcupine.Operation
	// acknowledged has the entry of each number that a writer was given.
	acknowledged map[uint64]string
}

// A contender is a process that keeps trying to be the writer.
type contender struct {
	paths   []*path
	targets []string
	stopped atomic.Bool
	// kill ends its current life.
	kill atomic.Pointer[context.CancelFunc]
}

// A faultyWire carries a writer's feed.
type faultyWire struct {
	softroce.Wire
	dark func(*softroce.Batch) bool
}

func (w faultyWire) Send(now cc.Time, b *softroce.Batch) error {
	if w.dark(b) {
		return nil
	}
	return w.Wire.Send(now, b)
}

func (tr *trial) contend(ctx context.Context, c *contender, relay string, random *rand.Rand) {
	dark := func(b *softroce.Batch) bool {
		return c.stopped.Load() || tr.switchStopped.Load() && b.To.String() == relay
	}
	devices := &auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return faultyWire{w, dark} }}
	for mode := tr.mode; ctx.Err() == nil; time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond) {
		life, kill := context.WithCancel(ctx)
		c.kill.Store(&kill)
		opening, cancel := context.WithTimeout(life, time.Second/2)
		w, err := openWriter(opening, c.targets, rpc.GroupMode(mode), rpc.Switch(relay), rpc.Patience(50*time.Millisecond),
			rpc.MaxLag(1<<random.IntN(24), 0), rpc.Transports(devices.Transport("rc")))
		cancel()
		mode = mcast.FanOut // a mode that is named must work at once, which a fault may prevent
		if err == nil {
			mode = tr.mode
			var callers sync.WaitGroup
			for range 3 {
				random := rand.New(rand.NewPCG(random.Uint64(), 0))
				callers.Go(func() {
					for tr.call(life, w, random) {
						time.Sleep(time.Duration(random.IntN(4)) * time.Millisecond)
					}
					kill()
				})
			}
			callers.Wait()
			w.close()
		}
		kill()
	}
}

// call reads, or makes a few pipelined appends. It reports whether the writer is still one.
func (tr *trial) call(ctx context.Context, w *writer, random *rand.Rand) bool {
	bounded, cancel := context.WithTimeout(ctx, time.Second/4)
	defer cancel()
	if random.IntN(30) == 0 {
		_, _ = tr.read(bounded, w) // one that fails has no effect
	}
	var finishes []func()
	for range 1 + random.IntN(3) {
		began := tr.clock.Add(1)
		entry := fmt.Sprint(began, strings.Repeat(" ", 1<<random.IntN(12)))
		started := w.append(bounded, []byte(entry))
		finishes = append(finishes, func() {
			number, err := started.wait()
			op := porcupine.Operation{Input: entry, Call: began, Return: tr.clock.Add(1)}
			tr.mu.Lock()
			defer tr.mu.Unlock()
			switch {
			case rpc.NotExecuted(err):
				return
			case err != nil: // it may take effect at any later time
				op.Return = math.MaxInt64
			case tr.acknowledged[number] != "":
				tr.t.Errorf("two entries were given the number %d", number)
			default:
				tr.acknowledged[number] = entry
			}
			tr.history = append(tr.history, op)
		})
	}
	for _, finish := range finishes {
		finish()
	}
	return ctx.Err() == nil && !errors.Is(w.status().Cause, mcast.ErrFenced)
}

// read returns the log by the entries' numbers.
func (tr *trial) read(ctx context.Context, w *writer) (map[uint64]string, error) {
	began, log, seen := tr.clock.Add(1), make(map[uint64]string), state{}
	err := w.read(ctx, 0, func(number uint64, data []byte) error {
		log[number] = string(data)
		seen = seen.with(log[number])
		return nil
	})
	if err == nil {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		tr.history = append(tr.history, porcupine.Operation{Output: seen, Call: began, Return: tr.clock.Add(1)})
	}
	return log, err
}

// upset starts a fault, and returns what ends it.
func (tr *trial) upset(kind int, random *rand.Rand) (end func()) {
	member, c := random.IntN(len(tr.replicas)), tr.writers[random.IntN(len(tr.writers))]
	block := func(paths ...*path) func() {
		set := func(blocked bool) {
			for _, p := range paths {
				p.block(blocked)
			}
		}
		set(true)
		return func() { set(false) }
	}
	switch kind {
	case 0:
		tr.Kill(member)
		return func() { tr.Restart(member) }
	case 1: // the power fails
		for i := range tr.replicas {
			tr.Kill(i)
		}
		for i := range tr.replicas {
			tr.Restart(i)
		}
	case 2:
		if !slices.ContainsFunc(tr.replicas, (*replica).incomplete) { // or an entry could lose its last copy
			tr.replace(member)
		}
	case 3:
		tr.Pause(member)
		unblock := block(tr.writers[0].paths[member], tr.writers[1].paths[member])
		return func() { tr.Resume(member); unblock() }
	case 4: // the writer is cut off from one member
		return block(c.paths[member])
	case 5: // and from all but one, which gets entries that no majority has
		unblock := block(slices.Delete(slices.Clone(c.paths), member, member+1)...)
		return func() {
			for _, p := range c.paths {
				p.reset()
			}
			unblock()
		}
	case 6: // the writer is paused
		c.stopped.Store(true)
		unblock := block(c.paths...)
		return func() { c.stopped.Store(false); unblock() }
	case 7:
		if kill := c.kill.Load(); kill != nil {
			(*kill)()
		}
	case 8:
		c.paths[member].reset()
	case 9:
		tr.KillSwitch()
		return tr.RestartSwitch
	case 10:
		tr.switchStopped.Store(true)
		return func() { tr.switchStopped.Store(false) }
	}
	return func() {}
}

const kindsOfUpset = 11

func (r *replica) incomplete() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.promise.Complete || r.file.sync() != nil
}

func TestFaults(t *testing.T) {
	for i, mode := range []mcast.Mode{mcast.Switched, mcast.Multicast, mcast.Chain, mcast.FanOut} {
		t.Run(string(mode), func(t *testing.T) {
			tr := &trial{cluster: newCluster(t, 3), t: t, mode: mode, acknowledged: make(map[uint64]string)}
			tr.run(rand.New(rand.NewPCG(*seed, uint64(i))))
			tr.judge()
		})
	}
}

func (tr *trial) run(random *rand.Rand) {
	ctx, stop := context.WithCancel(tr.t.Context())
	var contenders sync.WaitGroup
	defer contenders.Wait()
	defer stop()
	for i := range tr.writers {
		c, relay, own := new(contender), tr.Switch().Addr().String(), rand.New(rand.NewPCG(random.Uint64(), 0))
		for member := range tr.replicas {
			p := newPath(tr.t, tr.Member(member).Addr())
			c.paths, c.targets = append(c.paths, p), append(c.targets, "tcp://"+p.listener.Addr().String())
		}
		tr.writers[i] = c
		contenders.Go(func() { tr.contend(ctx, c, relay, own) })
	}
	// Every kind of fault has its turn, and each overlaps the next.
	endLast, kinds := func() {}, []int(nil)
	for i := range *upsets {
		if len(kinds) == 0 {
			kinds = random.Perm(kindsOfUpset)
		}
		end := tr.upset(kinds[0], random)
		time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		endLast()
		endLast, kinds = end, kinds[1:]
		if i%4 == 3 || i == *upsets-1 {
			time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
			endLast()
			endLast = func() {}
			tr.awaitProgress()
		}
	}
}

// awaitProgress demands that some append succeeds once nothing is wrong.
func (tr *trial) awaitProgress() {
	count := func() int {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return len(tr.acknowledged)
	}
	before := count()
	testutil.Eventually(tr.t, "an append to succeed", func() bool { return count() > before })
}

func (tr *trial) judge() {
	t := tr.t
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	w := must(openWriter(ctx, tr.Targets("tcp")))
	terms := w.status().Term
	log := must(tr.read(ctx, w))
	for s := range w.term.group.Watch(ctx) {
		if len(current(s)) == len(tr.replicas) {
			break
		}
	}
	w.finish(ctx)

	for number, entry := range tr.acknowledged {
		if log[number] != entry {
			t.Errorf("entry %d was acknowledged as %.20q, and is %.20q", number, entry, log[number])
		}
	}
	whole := tr.replicas[0].entries()
	for i, r := range tr.replicas {
		if entries := r.entries(); !slices.Equal(entries, whole) {
			t.Errorf("replica %d has %d entries, which are not the %d of replica 0", i, len(entries), len(whole))
		}
	}
	places := make(map[string]int)
	for i, entry := range whole {
		if entry != log[uint64(i+1)] {
			t.Errorf("entry %d was read as %.20q, and is %.20q on disk", i+1, log[uint64(i+1)], entry)
		}
		if entry != "" {
			places[entry] = len(places)
		}
	}
	// An append that failed and is not in the final log has never taken effect.
	var history []porcupine.Operation
	for _, op := range tr.history {
		if entry, isAppend := op.Input.(string); isAppend {
			place, found := places[entry]
			if !found && op.Return == math.MaxInt64 {
				continue
			}
			op.Output = place
		}
		history = append(history, op)
	}
	if !porcupine.CheckOperations(model, history) {
		t.Errorf("the history is not linearizable; repeat these faults with -seed %d", *seed)
	}
	t.Logf("%d operations in %d terms: %d appends were acknowledged, %d failed and are in the log, and %d failed and are not",
		len(tr.history), terms, len(tr.acknowledged), len(places)-len(tr.acknowledged), len(tr.history)-len(history))
}
