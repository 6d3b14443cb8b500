package group

import (
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// maxOverlap bounds the calls that have ended their turns and have yet to be answered. Each
	// counts as overlapCost more than its request, for its goroutine and its reply.
	maxOverlap  = 1024
	overlapCost = 8 << 10
	// Replies wait for each other until no call is left to run, unless a handler takes slowHandler
	// or there are replyTogether of them.
	slowHandler   = 20 * time.Microsecond
	replyTogether = 32
)

// A slot is a call that has started, until its reply has been sent.
type slot struct {
	size int
	// These are what it has been charged by a feed, for ending its turn, and for a reply that waits.
	fed, kept, waiting int
	// reply is set when its handler has returned.
	reply   *core.Message
	outcome Outcome
	// interrupted says that it failed after the connection had ended, which cancelled its context.
	interrupted bool
}

// serveCalls is the handler of the stream of calls.
func (r *Receiver) serveCalls() {
	r.skipOpening(&r.calls)
	r.calls.ReleaseRequest()
	select {
	case <-r.started:
		r.mu.Lock()
		r.idle = true
		r.resume()
		r.mu.Unlock()
		<-r.life.Done()
		r.host.Cancel()
		r.dropFed()
		r.workers.Wait()
	case <-r.life.Done():
	}
	r.finish(&r.calls)
}

// resume starts a worker, under mu, unless there is one.
func (r *Receiver) resume() {
	if r.idle && r.life.Err() == nil {
		r.idle = false
		r.workers.Go(r.work)
	}
}

// An arrivalJob is resume for a call that arrives on the stream. The link runs it as it would a
// unary handler: on the polling goroutine, while that is usually quick.
type arrivalJob Receiver

func (j *arrivalJob) Habit() *transports.Habit { return &j.habit }

func (j *arrivalJob) Run() {
	r := (*Receiver)(j)
	r.mu.Lock()
	if !r.idle || r.life.Err() != nil {
		r.mu.Unlock()
		return
	}
	r.idle = false
	r.workers.Add(1)
	r.mu.Unlock()
	defer r.workers.Done()
	r.work()
}

// work starts one call after another, until none is left or a call ends its turn. Another
// goroutine then takes over.
func (r *Receiver) work() {
	var a arrival
	defer func() {
		if r.passTurn(&a) { // its handler has ended the goroutine
			r.workers.Go(r.work)
		}
	}()
	for replies := 1; r.begin(&a); replies++ {
		began := now()
		r.host.Run(a.number, a.Received)
		if !r.passTurn(&a) {
			return
		}
		slow := now()-began > slowHandler
		if !slow {
			r.noteQuickCall()
		}
		if slow || replies == replyTogether {
			replies = 0
			r.host.Conn.Flush()
		}
	}
	r.host.Conn.Flush()
}

// noteQuickCall keeps a long batch of quick calls from counting as a slow job, which would cost
// each batch a goroutine.
func (r *Receiver) noteQuickCall() {
	if r.habit.Slow.Load() != 0 {
		r.habit.Slow.Store(0)
	}
	if r.habit.Owed.Load() > 0 {
		r.habit.Owed.Add(-1)
	}
}

// passTurn ends the turn of a call whose handler has returned. It reports false if that had ended.
func (r *Receiver) passTurn(a *arrival) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.turn != a.number || a.number == 0 {
		return false
	}
	r.turn = 0
	if !a.fromFeed() {
		r.calls.ReleaseRequest()
	}
	return true
}

// EndTurn lets the next call start beside this one, if the server has room for that.
func (r *Receiver) EndTurn(number uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if number != r.turn || r.running.Len() == 0 || r.running.Len() > maxOverlap {
		return
	}
	s, cost := r.running.At(r.running.Len()-1), overlapCost
	if s.fed == 0 {
		cost += s.size
	}
	if !r.host.Quota.TryTake(quota.Kept, cost) {
		return
	}
	if s.fed == 0 {
		r.calls.ReleaseRequest()
	}
	s.kept, r.turn = cost, 0
	r.workers.Go(r.work)
}

// begin gives the next call the turn, or reports false if it has not come. The calls that have
// begun when the receiver ends are a prefix.
func (r *Receiver) begin(a *arrival) bool {
	*a = arrival{}
	if err := r.calls.AwaitReplyRoom(r.life.Done()); err != nil {
		r.end(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.fed.Len() > 0 && r.fed.At(0).number < r.next {
		r.dropLocked(r.fed.Pop())
	}
	switch {
	case r.life.Err() != nil || r.refused != 0:
	case r.fed.Len() > 0 && r.fed.At(0).number == r.next:
		*a = r.fed.Pop()
	default:
		r.read(a)
	}
	r.idle = a.number == 0
	if !r.idle {
		r.turn = r.next
		r.next++
		r.running.Push(slot{size: len(a.Header) + len(a.Body), fed: int(a.cost)})
	}
	return !r.idle
}

// read sets a if the stream has the next call. The stream is read only when that is wanted, so the
// connection's flow control bounds the calls that come this way.
func (r *Receiver) read(a *arrival) {
	for r.life.Err() == nil && r.calls.TryRecv(&a.Received, (*arrivalJob)(r)) {
		if len(a.Header) < prefixSize {
			r.end(violation("a call has no number"))
		} else if number := parsePrefix(a.Header).number; number > r.next {
			r.end(violation("call %d came before call %d", number, r.next))
		} else if number == r.next {
			a.number, a.Header = number, a.Header[prefixSize:]
			return
		}
		// The sender repeats some calls when it gives up a feed.
		a.Buffer.Release()
		r.calls.ReleaseRequest()
	}
}

// Reply answers a call, after those before it. A large reply has been through [core.Conn.Hold].
func (r *Receiver) Reply(number uint64, reply *core.Message) {
	outcome := r.host.Outcome(reply.Header)
	r.mu.Lock()
	defer r.mu.Unlock()
	first := r.next - uint64(r.running.Len())
	s := r.running.At(int(number - first))
	s.reply, s.outcome, s.interrupted = reply, outcome, outcome == Failed && r.life.Err() != nil
	if outcome == Refused && !r.hello.Commutative {
		r.refused = number
	}
	if number > first {
		if reply.Size <= core.InlineLimit {
			reply.Own(nil)
			s.waiting = len(reply.Header) + reply.Size
			r.host.Quota.Take(quota.Replies, s.waiting)
		}
		return
	}
	untold := false
	for n := first; r.running.Len() > 0 && r.running.At(0).reply != nil; n++ {
		s := r.running.Pop()
		r.record(n, &s)
		untold = r.calls.Reply(s.reply) || untold
	}
	if number != r.turn {
		r.host.Conn.Wake()
	} else if untold {
		r.host.Conn.Defer()
	}
}

// record notes the outcome of the call that is being answered, and gives back what it was charged.
func (r *Receiver) record(number uint64, s *slot) {
	h, q := r.history, r.host.Quota
	h.mu.Lock()
	switch {
	case s.interrupted:
		h.interrupted = number
	case s.outcome != Refused:
		if h.last.Term != r.hello.Term {
			h.failed, h.failedAfter = nil, number-1
		}
		h.position, h.last = number, place{r.hello.Term, number}
	}
	if s.outcome == Failed {
		h.fail(number)
	}
	h.mu.Unlock()
	if s.fed > 0 {
		r.refundFed(s.fed)
	}
	if s.kept > 0 {
		q.Give(quota.Kept, s.kept)
	}
	if s.waiting > 0 {
		q.Give(quota.Replies, s.waiting)
	}
}

// skip goes on after a call that every member is to leave out.
func (r *Receiver) skip(number uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if number != 0 && r.refused == number && r.running.Len() == 0 {
		r.refused = 0
		r.history.update(func(p *progress) { p.position = number })
		r.resume()
	}
}
