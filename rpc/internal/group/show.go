package group

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
)

// timeAnswer notes how late a member's answer is, while package debug watches.
func (c *Call) timeAnswer(m *member) {
	t := now()
	if c.answeredAt == 0 && c.madeAt != 0 {
		c.sender.firstAnswers.Add(t, t-c.madeAt)
	}
	c.answeredAt = cmp.Or(c.answeredAt, t)
	m.lateness.Add(t, t-c.answeredAt)
}

// timeStart notes when a call is made, while package debug watches.
func (c *Call) timeStart() {
	if observe.Watching.Load() {
		c.madeAt = now()
	}
}

// waiting is the age of the oldest call that no member has answered, under mu.
func (s *Sender) waiting() (age time.Duration) {
	for conn := range s.connections {
		if conn.answered+1 < s.next {
			if c := s.call(conn.answered + 1); c.answeredAt == 0 && c.madeAt != 0 {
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
		for _, reported := range status.Members {
			if m := s.memberOf(reported.Target); m != nil {
				shown := m.describe()
				shown.State, shown.LagBytes, shown.Cause = reported.State.String(), reported.LagBytes, observe.Text(reported.Cause)
				shown.Out = shown.Out || reported.Behind
				g.Members = append(g.Members, shown)
			}
		}
		p.Groups = append(p.Groups, g)
	}))
}

func (m *member) describe() snapshot.Member {
	shown := snapshot.Member{
		Target: m.target, Position: m.position, Out: m.away(), Evictions: m.evictions, Lateness: m.lateness.Recent(now()),
	}
	if conn := m.connection; conn != nil {
		shown.Address = fmt.Sprint(conn.info.Peer)
		if s := conn.sender; conn.answered+1 < s.next && s.call(conn.answered+1).answeredAt != 0 {
			shown.Lag = now() - s.call(conn.answered+1).answeredAt
		}
	}
	return shown
}
