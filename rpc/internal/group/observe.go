package group

import (
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// Carry tells of what would carry a call now: the
// connections, and the feed or the reason why there is none.
func (s *Sender) Carry(tell func(*observe.Link)) {
	var links []*observe.Link
	s.mu.Lock()
	for conn := range s.connections {
		links = append(links, conn.link)
	}
	if s.way != nil {
		links = append(links, s.way)
	}
	s.mu.Unlock()
	for _, link := range links {
		tell(link)
	}
}

// A way describes a feed, or the lack of one, to observers, who know only connections.
type way struct {
	info  transports.Info
	stats func() transports.Stats
}

func (w way) Info() transports.Info { return w.info }

func (w way) Stats() transports.Stats {
	if w.stats == nil {
		return transports.Stats{}
	}
	return w.stats()
}

// setWay replaces the way that observers see, under mu. A nil w leaves none.
func (s *Sender) setWay(w observe.Conn) {
	if s.way != nil {
		s.way.End()
	}
	s.way = nil
	if w != nil && s.life.Err() == nil {
		s.way = observe.NewLink(w)
	}
}

func causeOf(skipped []transports.Skip) error {
	var causes []error
	for _, skip := range skipped {
		causes = append(causes, fmt.Errorf("%s: %w", skip.Transport, skip.Cause))
	}
	return errors.Join(causes...)
}

// fallBack records, under mu, why the group fans out.
func (s *Sender) fallBack(skipped ...transports.Skip) {
	s.cause = causeOf(skipped)
	s.setWay(way{info: transports.Info{Transport: string(mcast.FanOut), Skipped: skipped}})
}
