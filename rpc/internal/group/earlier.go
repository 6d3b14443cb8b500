package group

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"strings"
)

// Senders without a name are unordered, and one that restarts has lost its log. But members remember
// how far they got with earlier senders to the same targets. The new sender passes on the furthest,
// and a member that got less far is stale.

// A mark is the last call of one sender that a member has run.
type mark struct {
	Sender   uint64 `json:"sender"`
	Position uint64 `json:"position"`
}

// digest is the same for all senders to these targets, and is never 0.
func digest(targets []string) uint64 {
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(targets)), "\n")))
	return le.Uint64(sum[:]) | 1
}

// learnEarlier takes the marks that a member has reported, and tells the others of any news.
func (s *Sender) learnEarlier(marks []mark) {
	merged := slices.Clone(s.earlier)
	for _, m := range marks {
		if i := slices.IndexFunc(merged, func(known mark) bool { return known.Sender == m.Sender }); i >= 0 {
			merged[i].Position = max(merged[i].Position, m.Position)
		} else if len(merged) < maxEarlier {
			merged = append(merged, m)
		}
	}
	s.earlier = merged
	for conn := range s.connections {
		conn.tellEarlier()
	}
}

func (conn *connection) tellEarlier() {
	if earlier := conn.sender.earlier; !slices.Equal(conn.earlier, earlier) {
		conn.earlier = earlier
		conn.say(note{Kind: noteEarlier, Earlier: earlier})
	}
}

// mark returns the last call of its sender whose effects the server has, and whether that sender has left.
func (h *history) mark() (position uint64, left bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.stale {
		position = h.last.Number
	}
	return position, h.owner == nil || h.owner.life.Err() != nil
}

// marks returns how far the server got with the latest senders to these targets that have left, and
// which of their calls it failed.
func (s *Server) marks(targets uint64) (marks []mark, all []outcomes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, h := range s.histories {
		if h.hello.Targets != targets {
			continue
		}
		if position, left := h.mark(); left && position > 0 {
			marks = append(marks, mark{key.sender, position})
		}
	}
	visited := func(m mark) uint64 { return s.histories[historyKey{sender: m.Sender}].visited }
	slices.SortFunc(marks, func(a, b mark) int { return cmp.Compare(visited(b), visited(a)) })
	marks = marks[:min(len(marks), maxEarlier)]
	room := maxFailed
	for _, m := range marks {
		h := s.histories[historyKey{sender: m.Sender}]
		h.mu.Lock()
		o := h.outcomes(room)
		h.mu.Unlock()
		all, room = append(all, o), room-len(o.Failed)
	}
	return marks, all
}

// lacking returns how many of the calls up to these marks the server lacks.
func (s *Server) lacking(marks []mark) (calls uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range marks {
		var position uint64
		if h := s.histories[historyKey{sender: m.Sender}]; h != nil {
			position, _ = h.mark()
		}
		calls += m.Position - min(position, m.Position)
	}
	return calls
}

// adopt records that the application has brought the server up to these marks.
func (s *Server) adopt(targets uint64, marks []mark) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range marks {
		h := s.visit(historyKey{sender: m.Sender})
		h.mu.Lock()
		h.hello.Targets, h.last.Number, h.stale = targets, max(h.last.Number, m.Position), false
		h.failed, h.failedAfter = nil, h.last.Number
		h.mu.Unlock()
	}
}
