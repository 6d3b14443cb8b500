package collective

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// dies runs an operation in which a rank dies after so many messages, and reports whether it had more to send.
func dies(t *testing.T, ranks, victim, messages, length int, op operation) bool {
	j, spies := startSpied(t, ranks, railsFor(ranks))
	defer j.close()
	ctx, spy := patient(t), &spies[victim]
	spy.lastMessage.Store(spy.messages.Load() + int64(messages) + 1)
	errs := j.try(func(c *Comm) error { return op(ctx, c, length) })
	died := spy.mute.Load()
	spy.kill()
	for rank, err := range j.try(func(c *Comm) error { return Barrier(ctx, c) }) {
		if rank != victim {
			blamed(t, err, ErrLost, victim)
			if errs[rank] != nil { // otherwise it has checked its result
				blamed(t, errs[rank], ErrLost, victim)
			}
		}
	}
	return died
}

func TestARankDiesAtEveryStep(t *testing.T) {
	// The first jobs' messages are in records, and the last one's in chunks.
	cases := [][3]int{{2, 0, 7}, {5, 2, 7}, {4, 3, 5000}}
	for ranks := 2; ranks <= 17 && *sweep; ranks++ {
		cases = append(cases, [3]int{ranks, ranks / 3, 53})
	}
	for _, c := range cases {
		for _, op := range operations[1:] {
			t.Run(fmt.Sprint(op.name, c), func(t *testing.T) {
				messages := 0
				for dies(t, c[0], c[1], messages, c[2], op.run) {
					messages++
				}
				if messages == 0 {
					t.Error("the rank never died")
				}
			})
		}
	}
}

// The first all-to-all makes links, which the survivors then leave half made.
func TestARankDiesWhileOthersConnect(t *testing.T) {
	for range 3 {
		dies(t, 13, 4, 4, 13, operations[len(operations)-2].run)
	}
}

func TestRanksThatDisagreeAllFail(t *testing.T) {
	usual := func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, make([]int32, 8), Sum) }
	broadcast := func(root int) func(context.Context, *Comm) error {
		return func(ctx context.Context, c *Comm) error { return Broadcast(ctx, c, make([]int32, 8), root) }
	}
	for word, odd := range map[string]func(context.Context, *Comm) error{
		"of 9 int32":       func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, make([]int32, 9), Sum) },
		"of 0 int32":       func(ctx context.Context, c *Comm) error { return AllReduce[int32](ctx, c, nil, Sum) },
		"of 1000000 int32": func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, make([]int32, 1e6), Sum) },
		"float32":          func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, make([]float32, 8), Sum) },
		"maximum":          func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, make([]int32, 8), Max) },
		"by ring":          func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, make([]int32, 8), Sum, Ring) },
		"all-to-all":       func(ctx context.Context, c *Comm) error { return AllToAll(ctx, c, make([]int8, 5), make([]int8, 5)) },
		"barrier":          Barrier,
		"from rank 1":      broadcast(1),
	} {
		for _, deviant := range []int{0, 1, 4} {
			j, ctx, others := startJob(t, 5, "tcp://ADDRESS"), patient(t), usual
			if word == "from rank 1" {
				others = broadcast(3)
			}
			for _, err := range j.try(func(c *Comm) error {
				if c.Rank() == deviant {
					return odd(ctx, c)
				}
				return others(ctx, c)
			}) {
				e, _ := errors.AsType[*Error](err)
				if e == nil {
					t.Fatalf("%s at rank %d: a rank got %v", word, deviant, err)
				}
				blamed(t, err, ErrMismatch, e.Rank, word, fmt.Sprint("rank ", deviant))
			}
			j.close()
		}
	}
}

func TestAnImpossibleCallFailsEveryRank(t *testing.T) {
	v := make([]int, 3)
	for word, call := range map[string]func(context.Context, *Comm) error{
		"from 0 to 1, not 2": func(ctx context.Context, c *Comm) error { return Broadcast(ctx, c, v, 2) },
		"multiple of 2":      func(ctx context.Context, c *Comm) error { return AllToAll(ctx, c, v, v) },
		"operator 9":         func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, v, 9) },
		"algorithm 9":        func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, v, Sum, Algorithm(9)) },
		"collective.Switch":  func(ctx context.Context, c *Comm) error { return AllReduce(ctx, c, v, Sum, InNetwork) },
		"at once": func(ctx context.Context, c *Comm) error {
			return together(2, func(int) error { return Barrier(ctx, c) })[0]
		},
	} {
		j := startJob(t, 2, "ADDRESS")
		blamed(t, call(patient(t), j[1]), ErrMismatch, 1, word)
		blamed(t, Barrier(patient(t), j[0]), ErrMismatch, 1, word)
	}
}

// expiring is a context whose deadline passes when it is told to.
type expiring struct{ context.Context }

func (e expiring) Err() error { return context.Cause(e.Context) }

// waitWithout has all ranks but one enter an operation, and then passes the deadline of those that have one.
func waitWithout(t *testing.T, j job, absent int, op operation, hasDeadline func(rank int) bool) []error {
	ctx, expire := context.WithCancelCause(context.Background())
	return slices.Delete(j.try(func(c *Comm) error {
		switch {
		case c.Rank() == absent:
			testutil.Settles(testutil.Patience, func() bool {
				return !slices.ContainsFunc(j, func(other *Comm) bool { return other != c && !other.isRunning() })
			})
			expire(context.DeadlineExceeded)
			return nil
		case hasDeadline(c.Rank()):
			return op(expiring{ctx}, c, 100)
		}
		return op(patient(t), c, 100)
	}), absent, absent+1)
}

func TestADeadlineNamesTheRankThatIsLate(t *testing.T) {
	for _, op := range operations[1:] {
		for _, hasDeadline := range []func(int) bool{func(int) bool { return true }, func(rank int) bool { return rank == 1 }} {
			j := startJob(t, 6, "tcp://ADDRESS")
			for _, err := range append(waitWithout(t, j, 3, op.run, hasDeadline), Barrier(patient(t), j[3])) {
				blamed(t, err, context.DeadlineExceeded, 3, "had not made its call")
			}
			j.close()
		}
	}
}

func TestADeadlineNamesTheRankThatIsStopped(t *testing.T) {
	j, spies := startSpied(t, 4)
	j.pause(spies, 2)
	defer spies[2].kill()
	for _, err := range waitWithout(t, j, 2, allReduceBy(Ring), func(rank int) bool { return rank == 0 }) {
		blamed(t, err, context.DeadlineExceeded, 2, "did not answer")
	}
}

func TestCancellingAndClosingNameTheirRank(t *testing.T) {
	for cause, leave := range map[error]func(c *Comm){
		ErrClosed: func(c *Comm) { _ = c.Close() },
		context.Canceled: func(c *Comm) {
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			blamed(t, Barrier(ctx, c), context.Canceled, 4)
		},
	} {
		j := startJob(t, 6, "ADDRESS")
		for _, err := range j.try(func(c *Comm) error {
			if c.Rank() == 4 {
				leave(c)
			}
			return allReduceBy(Ring)(patient(t), c, 50_000)
		}) {
			blamed(t, err, cause, 4)
		}
	}
}

// Rank 1 is stopped by its lock, which holds up the engine of the links that this process has dialled.
func TestARankThatWasStoppedStillHearsTheCause(t *testing.T) {
	for _, target := range []string{"shm://ADDRESS", "tcp://ADDRESS", "rc://ADDRESS?device=soft", "ud://ADDRESS?device=soft"} {
		t.Run(target, func(t *testing.T) {
			j, v := startJob(t, 2, target), slices.Repeat([]uint64{7}, window/8)
			j[0].mu.Lock()
			j[0].peers[1].answerTimeout = time.Millisecond
			j[0].mu.Unlock()
			ctx, cancel := context.WithCancel(patient(t))
			defer cancel()
			go func() {
				testutil.Settles(testutil.Patience, j[0].isRunning)
				cancel()
			}()
			j[1].mu.Lock()
			err := Broadcast(ctx, j[0], v, 0)
			clear(v) // the race detector sees it if the link still reads that
			j[1].mu.Unlock()
			blamed(t, err, context.Canceled, 0)
			blamed(t, Barrier(patient(t), j[0]), context.Canceled, 0)
			blamed(t, Broadcast(patient(t), j[1], v, 0), context.Canceled, 0)
		})
	}
}

// A lettingGo link notes the chunks whose memory it is asked to give back.
type lettingGo struct {
	*scriptedLink
	pollerRest
	detached, diverted []uint64
}

// pollerRest is nested, so that the methods of a scriptedLink come first.
type pollerRest struct{ transports.Poller }

func (*lettingGo) Do(f func())             { f() }
func (*lettingGo) Alloc(n int) *mem.Buffer { return mem.Get(n) }
func (l *lettingGo) Divert(chunk uint64)   { l.diverted = append(l.diverted, chunk) }

func (l *lettingGo) Detach(chunk uint64, unread bool) {
	if !unread {
		l.detached = append(l.detached, chunk)
	}
}

func TestAFailedCallHasItsVectorBackFromEveryLink(t *testing.T) {
	for _, polled := range []bool{true, false} {
		poller := &lettingGo{scriptedLink: newScriptedLink()}
		var link transports.Link = poller.scriptedLink
		if polled {
			link = poller
		}
		c := loneRank(t, 2)
		p := must(c.newPeer(link, transports.Info{}, 1))
		p.answerTimeout = time.Millisecond
		call := newCall(schedule.AllGather, make([]byte, 2*4*p.chunkRoom))
		c.mu.Lock()
		must(0, c.admit(p, 1))
		c.start(&call, c.plan(&call.signature))
		announcement := scriptedFrame(header{kind: frameChunk, signature: c.signature, size: uint32(p.chunkRoom)}, nil)
		c.mu.Unlock()

		// Of four chunks each way, the first has arrived. Two more are leaving, and one is landing.
		for p.Pending()&transports.Records != 0 {
			p.NextRecord().Release()
		}
		for range 3 {
			p.NextChunk(nil)
			must(0, p.Receive(announcement))
		}
		p.ChunkSent()
		p.NextLanding()
		must(0, p.Landed(p.chunkRoom))
		p.NextLanding()

		blamed(t, c.abort(canceled, "why"), context.Canceled, 0)
		closed, offered := channel.Closed(p.gone), p.Pending()&transports.Chunks != 0
		if closed == polled || offered || polled && (!slices.Equal(poller.detached, []uint64{1, 2}) || !slices.Equal(poller.diverted, []uint64{1})) {
			t.Errorf("polled %v: closed %v, offered a chunk %v, detached %v, diverted %v", polled, closed, offered, poller.detached, poller.diverted)
		}
		_, _ = link.Close(), c.Close()
	}
}

func TestCloseEndsACallInProgress(t *testing.T) {
	j, result := startJob(t, 2, "ADDRESS"), make(chan error)
	go func() { result <- Barrier(context.Background(), j[0]) }()
	testutil.Eventually(t, "the call starts", j[0].isRunning)
	_ = j[0].Close()
	blamed(t, <-result, ErrClosed, 0)
}

func TestARankThatHasFinishedMayCloseAtOnce(t *testing.T) {
	for _, target := range []string{"ADDRESS", "tcp://ADDRESS", "ud://ADDRESS?device=soft"} {
		for _, op := range operations {
			startJob(t, 3, target).do(t, func(c *Comm) error { return errors.Join(op.run(patient(t), c, 9001), c.Close()) })
		}
	}
}
