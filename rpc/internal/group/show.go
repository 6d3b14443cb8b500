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

// timeAnswer notes how late a member's answer is, while package debug watches.
func (c *Call) timeAnswer(at *member) {
	t := now()
	if c.answeredAt == 0 && c.madeAt != 0 {
		c.sender.firstAnswers.Add(t, t-c.madeAt)
	}
	c.answeredAt = cmp.Or(c.answeredAt, t)
	at.lateness.Add(t, t-c.answeredAt)
}

// timeStart notes when a call is made, while package debug watches.
func (c *Call) timeStart() {
	if observe.Watching.Load() {
		c.madeAt = now()
	}
}

// waiting is the age of the oldest call that no member has answered, under mu.
func (s *Sender) waiting() (age time.Duration) {
	for l := range s.connections {
		if l.answered+1 < s.next {
			if c := s.call(l.answered + 1); c.answeredAt == 0 && c.madeAt != 0 {
				age = max(age, now()-c.madeAt)
			}
		}
	}
	return age
}

// show puts the group on the page of package debug until it ends.
func (s *Sender) show() {
	context.AfterFunc(s.life, observe.Show(func(p *snapshot.Process) {
		status, _ := s.Status()
		g := snapshot.Group{Name: status.Name, Mode: string(status.Mode), Cause: observe.Text(status.Cause), Position: status.Position}
		s.mu.Lock()
		defer s.mu.Unlock()
		g.Waiting, g.FirstAnswers = s.waiting(), s.firstAnswers.Recent(now())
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
		Target: at.target, Position: at.position, Out: at.away(), Evictions: at.evictions, Lateness: at.lateness.Recent(now()),
	}
	if l := at.connection; l != nil {
		m.Address = fmt.Sprint(l.info.Peer)
		if s := l.sender; l.answered+1 < s.next && s.call(l.answered+1).answeredAt != 0 {
			m.Lag = now() - s.call(l.answered+1).answeredAt
		}
	}
	return m
}
