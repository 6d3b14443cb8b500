package core

import (
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
)

// timing is a stream's part in splitting its time. It costs a call that nobody observes only tests for nil.
type timing struct {
	// Method names the call. Clock is nil unless it is being timed. A client may set it beforehand.
	Method string
	Clock  *observe.Clock
	// progress has the bits below. A handler starts without the lock, and so sets its own.
	progress atomic.Uint32
	// tracked says that the handler is to do so, and asked that the client wants the server's times.
	tracked, asked bool
	// replied says that the handler returned while its client still waited.
	replied bool
}

const (
	isTimed = 1 << iota
	handlerBegan
)

// stage says what a stream waits for at this end.
func (c *Conn) stage(s *Stream) snapshot.Stage {
	switch {
	case s.claim != nil || s.startClaim != nil || s.parked:
		return snapshot.Quota
	case s.offer > 0 && s.grant.size == 0:
		return snapshot.Unread
	case s.queue.Len() > 0 && !s.granted && (s.offered || s.sent == 0 && !c.serves()):
		return snapshot.Credit
	case !c.serves():
		return snapshot.Unanswered
	case !s.started || s.finished:
		return snapshot.Network
	case s.Unary && s.tracked && s.progress.Load()&handlerBegan == 0:
		return snapshot.Queue
	}
	return snapshot.Handler
}

// restage follows whatever may have changed a stream's stage.
func (c *Conn) restage(s *Stream) {
	if s.Clock != nil {
		c.enterStage(s)
	}
}

//go:noinline
func (c *Conn) enterStage(s *Stream) { s.Clock.Enter(c.stage(s)) }

func (c *Conn) startClock(s *Stream) {
	if s.Clock == nil {
		s.Clock = new(observe.Clock)
	}
	s.progress.Or(isTimed)
	c.enterStage(s)
}

// timeCall is for a client's new stream that may be timed. It returns the flag for its first message.
func (c *Conn) timeCall(s *Stream) frameFlags {
	if s.Clock == nil && !c.sample() {
		return 0
	}
	c.startClock(s)
	return flagTimed
}

// observes reports whether a server may have to time a call that is opened or offered with these flags.
func (c *Conn) observes(flags frameFlags) bool {
	return c.watch != nil || flags&flagTimed != 0 || c.cfg.TimeCalls || c.offered.Clock != nil
}

// timeRequest is for a server's new stream, or the stand-in for one that is offered.
func (c *Conn) timeRequest(s *Stream, flags frameFlags) {
	s.tracked, s.asked = true, c.offered.asked || flags&flagTimed != 0
	if c.offered.Clock != nil {
		s.Clock, c.offered = c.offered.Clock, offered{}
	}
	if s.Clock != nil || s.asked || c.cfg.TimeCalls || c.sample() {
		c.startClock(s)
	}
}

// offered takes a stand-in's clock to the stream whose first message is being received.
type offered struct {
	Clock *observe.Clock
	asked bool
}

func (s *Stream) beginHandler() {
	if s.progress.Or(handlerBegan)&isTimed != 0 {
		s.conn.mu.Lock()
		defer s.conn.mu.Unlock()
		s.conn.enterStage(s)
	}
}

// timeReply is for a timed stream whose handler has returned.
func (c *Conn) timeReply(s *Stream) {
	c.enterStage(s)
	s.replied = s.err == nil
	if s.asked && s.replied {
		tellTimes(s, func(f frame) { c.writeFrame(&f) })
	}
}

func tellTimes(s *Stream, write func(frame)) {
	times := s.Clock.Times()
	for _, stage := range observe.ServerStages {
		if times[stage] > 0 {
			write(timeFrame(frameTime, s.id, stage, times[stage]))
		}
	}
}

func timeFrame(kind frameKind, id streamID, stage snapshot.Stage, d time.Duration) frame {
	return frame{kind: kind, flags: frameFlags(stage), header: uint32(d >> 32), value: uint32(d), stream: id}
}

// stopClock is for a timed stream that leaves the connection.
func (c *Conn) stopClock(s *Stream, answered bool) {
	s.Clock.Stop(answered)
	if c.watch != nil {
		call := c.describeCall(s)
		call.Abandoned = !answered
		observe.Record(call)
	}
}

// receiveAsk has a server time a call from now on, and say what it waits for unless the frame has flagEnd.
func (c *Conn) receiveAsk(f *frame) {
	s := c.streams.Get(f.stream)
	if s == nil {
		s = c.offers.Get(f.stream)
	}
	if s == nil || !c.serves() {
		return
	}
	s.asked = true
	c.startClock(s)
	if f.flags&flagEnd == 0 {
		wait := s.Clock.Wait(snapshot.ServerSide)
		tellTimes(s, c.control)
		c.control(timeFrame(frameWait, s.id, wait.Stage, wait.For))
	}
}

func (c *Conn) receiveTime(f *frame) {
	s, stage, d := c.streams.Get(f.stream), snapshot.Stage(f.flags), time.Duration(f.header)<<32|time.Duration(f.value)
	switch {
	case s == nil || s.Clock == nil || c.serves() || stage >= snapshot.Stages || d < 0:
	case f.kind == frameTime:
		s.Clock.SetServerTime(stage, d)
	default:
		s.Clock.SetServerWait(&snapshot.Wait{Stage: stage, At: snapshot.ServerSide, For: d})
	}
}
