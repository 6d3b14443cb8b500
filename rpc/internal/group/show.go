package group

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
)

// lateness adds up how long after the first a member has answered calls, while package debug watches.
type lateness struct {
	answers uint64
	sum     time.Duration
}

func (l *lateness) count(c *Call) {
	t := now()
	c.answeredAt = cmp.Or(c.answeredAt, t)
	l.answers, l.sum = l.answers+1, l.sum+t-c.answeredAt
}

// show puts the group on the page of package debug until it ends.
func (s *Sender) show() {
	context.AfterFunc(s.life, observe.Show(func(p *snapshot.Process) {
		status, _ := s.Status()
		g := snapshot.Group{Name: status.Name, Mode: string(status.Mode), Cause: observe.Text(status.Cause), Position: status.Position}
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, m := range status.Members {
			if i := slices.IndexFunc(s.members, func(at *member) bool { return at.target == m.Target }); i >= 0 {
				shown := s.members[i].describe()
				shown.State, shown.LagBytes, shown.Cause, shown.Out = m.State.String(), m.LagBytes, observe.Text(m.Cause), shown.Out || m.Behind
				g.Members = append(g.Members, shown)
			}
		}
		p.Groups = append(p.Groups, g)
	}))
}

func (at *member) describe() snapshot.Member {
	m := snapshot.Member{
		Target: at.target, Position: at.position, Out: at.away(), Evictions: at.evictions, Answers: at.lateness.answers, Lateness: at.lateness.sum,
	}
	if l := at.connection; l != nil {
		m.Address = fmt.Sprint(l.info.Peer)
		if s := l.sender; l.answered+1 < s.next && s.call(l.answered+1).answeredAt != 0 {
			m.Lag = now() - s.call(l.answered+1).answeredAt
		}
	}
	return m
}
