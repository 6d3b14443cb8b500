package group

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// A feed moves at the pace of its slowest link, and all its members hear it at that
// pace, so their answers do not show whose link that is. A survey does: it times some
// padding down each connection in turn. If the sender's own link is the limit, no connection is
// much faster than the feed, and nothing changes.
const (
	minTrial, maxTrial = 32 << 10, 1 << 20
	// A connection is quick if it is quickFactor times as fast as the feed, and slow unless it
	// is slowFactor times.
	quickFactor, slowFactor = 4, 2
	// maxSurveyGap is the most ticks that a busy feed goes without a survey.
	maxSurveyGap = 16 * strikesOut
)

var errSlowLink = errors.New("its link is much slower than the others', and held them back")

// pressure is what a feed keeps to know when a survey is due. The sender's mu guards it.
type pressure struct {
	// The feed has had a backlog at so many ticks in a row. The first was at since, when
	// it had delivered from, and quorum is the least of the calls that it has carried since.
	ticks  int
	since  time.Time
	from   int64
	quorum int
	// gap is how many ticks the next survey waits for.
	gap       int
	surveying bool
}

func (p *pressure) carry(c *Call) { p.quorum = min(cmp.Or(p.quorum, c.quorum), c.quorum) }

// considerSurvey is called at each tick. Surveys grow rare while they find nothing.
func (s *Sender) considerSurvey(t *sharedFeed) {
	p := &t.pressure
	if t.delivered == t.written || p.surveying {
		p.ticks, p.quorum = 0, 0
		return
	}
	p.ticks++
	if p.ticks == 1 {
		p.since, p.from = time.Now(), t.delivered
	}
	moved, quorum := t.delivered-p.from, p.quorum
	p.gap = max(p.gap, strikesOut)
	if p.ticks <= p.gap || moved == 0 || quorum == 0 || quorum >= len(t.connections) {
		return
	}
	// Half a tick of the feed is long enough to time, and costs it little.
	size := min(max(int(moved)/p.ticks/2, minTrial), maxTrial)
	for _, l := range t.connections {
		size = min(size, l.info.PeerLimits.MaxMessage)
	}
	pace := time.Duration(float64(time.Since(p.since)) * float64(size) / float64(moved))
	p.surveying, p.gap = true, min(2*p.gap, maxSurveyGap)
	s.workers.Go(func() { s.survey(t, make([]byte, size), pace, quorum) })
}

// survey takes the slow members off the feed, if a quorum is quick. The feed needs
// pace for as many bytes as padding has.
func (s *Sender) survey(t *sharedFeed, padding []byte, pace time.Duration, quorum int) {
	slow := s.slowConnections(t, padding, pace, quorum)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.pressure.surveying = false
	if s.feed == t {
		for _, l := range slow {
			s.expel(l, errSlowLink)
		}
	}
}

func (s *Sender) slowConnections(t *sharedFeed, padding []byte, pace time.Duration, quorum int) (slow []*connection) {
	spare := len(t.connections) - quorum
	for _, l := range t.connections {
		took := s.try(t, l, padding, pace)
		if took > pace/quickFactor {
			spare--
			if spare < 0 {
				return nil
			}
		}
		if took > pace/slowFactor {
			slow = append(slow, l)
		}
	}
	// One pause says nothing of a link.
	return slices.DeleteFunc(slow, func(l *connection) bool { return s.try(t, l, padding, pace) <= pace/slowFactor })
}

// try returns how long a member takes to say that padding has arrived.
func (s *Sender) try(t *sharedFeed, l *connection, padding []byte, pace time.Duration) time.Duration {
	start, own := time.Now(), trial{random64(), make(chan struct{})}
	s.mu.Lock()
	if s.feed == t {
		l.trial = own
		m := note{Kind: noteTrial, Feed: own.id}.message()
		m.Body, m.Size = [][]byte{padding}, len(padding)
		l.notes.Post(m, false)
	}
	s.mu.Unlock()
	select {
	case <-own.done:
	case <-t.dropped:
	case <-time.After(max(pace, s.cfg.Patience)):
	}
	return time.Since(start)
}

// A trial is the padding that a connection is being timed with.
type trial struct {
	id   uint64
	done chan struct{}
}

func (t *trial) end(id uint64) {
	if t.done != nil && t.id == id {
		close(t.done)
		t.done = nil
	}
}
