package observe

import (
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/internal/spin"
)

// A Clock splits the time of one call, at one end, into stages. It starts with the first.
type Clock struct {
	mu               sync.Mutex
	started, stopped bool
	stage            snapshot.Stage
	since            time.Duration
	own              snapshot.Times

	// These are a client's. server is what the server has said of its part, and serverWait what
	// it has said that the call waits for. answered says that its last reply has come.
	server     snapshot.Times
	serverWait *snapshot.Wait
	answered   bool
}

// Enter says which stage the call is in now.
func (c *Clock) Enter(stage snapshot.Stage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopped && (!c.started || stage != c.stage) {
		c.advance()
		c.stage, c.started = stage, true
	}
}

// Stop says that the call has ended.
func (c *Clock) Stop(answered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	c.stopped, c.answered = true, answered
}

func (c *Clock) running() bool { return c.started && !c.stopped }

func (c *Clock) advance() {
	t := spin.Now()
	if c.running() {
		c.own[c.stage] += t - c.since
	}
	c.since = t
}

// SetServerTime notes how long the server has had the call in a stage.
func (c *Clock) SetServerTime(stage snapshot.Stage, d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.server[stage] = d
}

// SetServerWait notes the stage that the call is in at the server, or nil if that is not known.
// It ignores a stage that only a client can be in.
func (c *Clock) SetServerWait(w *snapshot.Wait) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w == nil || w.Stage != snapshot.Connecting && w.Stage < snapshot.Unanswered {
		c.serverWait = w
	}
}

// ServerStages are those for which a server accounts to its client.
var ServerStages = [...]snapshot.Stage{snapshot.Quota, snapshot.Queue, snapshot.Handler}

// Times returns the split so far. What a server has accounted for comes out of its client's own
// waits, so the total is always that of this end's clock.
func (c *Clock) Times() snapshot.Times {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, server := c.own, c.server
	if c.running() {
		t[c.stage] += spin.Now() - c.since
	}
	explain := func(wait, by snapshot.Stage) {
		d := min(t[wait], server[by])
		t[wait], t[by], server[by] = t[wait]-d, t[by]+d, server[by]-d
	}
	explain(snapshot.Credit, snapshot.Quota)
	for _, stage := range ServerStages {
		explain(snapshot.Unanswered, stage)
	}
	if c.answered {
		t[snapshot.Network], t[snapshot.Unanswered] = t[snapshot.Network]+t[snapshot.Unanswered], 0
	}
	return t
}

// Own returns the time of this end's finished waits in a stage, without what the server has reported.
func (c *Clock) Own(stage snapshot.Stage) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.own[stage]
}

// Wait returns the stage that the call is in: at the server, if that has named one which says more.
func (c *Clock) Wait(side snapshot.Side) snapshot.Wait {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.serverWait; w != nil {
		heldBack := c.stage == snapshot.Credit && (w.Stage == snapshot.Quota || w.Stage == snapshot.Unread)
		if heldBack || c.stage == snapshot.Unanswered {
			// Whatever the server says, the call has not waited for longer than it has been timed.
			return snapshot.Wait{Stage: w.Stage, At: snapshot.ServerSide, For: min(w.For, c.own.Total()+spin.Now()-c.since)}
		}
	}
	return snapshot.Wait{Stage: c.stage, At: side, For: spin.Now() - c.since}
}
