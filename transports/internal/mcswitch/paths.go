package mcswitch

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/switchpath"
)

// A recorder counts packets by their signatures: the few bits that tell the paths through the
// switch's decisions apart.
type recorder struct {
	*switchpath.Recording
	// signature is that of the packet in hand.
	signature uint64
	// paths has one for each signature that has been seen, so there are few.
	paths []tally
}

type tally struct {
	signature uint64
	Path
}

// A Path is a way through the switch's decisions, and the packets that took it.
type Path struct {
	Steps   []string
	Packets uint64
	// From is the sender of the latest, and To its receiver if the path is that of one copy.
	From, To netip.AddrPort
}

// pass notes a step of the packet in hand.
func (s *Switch) pass(step switchpath.Step) { s.recorder.signature |= s.recorder.Masks[step] }

// drop notes why the packet in hand goes no further, and returns false.
func (s *Switch) drop(why switchpath.Step) bool {
	s.end(netip.AddrPort{}, why, switchpath.Dropped)
	return false
}

// accept notes that the packet in hand has been of use, and returns true.
func (s *Switch) accept() bool {
	s.end(netip.AddrPort{}, switchpath.Accepted)
	return true
}

// end counts the packet in hand, or its copy for one receiver, after its last steps.
func (s *Switch) end(to netip.AddrPort, steps ...switchpath.Step) {
	r := &s.recorder
	signature := r.signature
	for _, step := range steps {
		signature |= r.Masks[step]
	}
	i := 0
	for i < len(r.paths) && r.paths[i].signature != signature {
		i++
	}
	if i == len(r.paths) {
		r.paths = append(r.paths, tally{signature: signature})
	}
	t := &r.paths[i]
	t.Packets, t.From, t.To = t.Packets+1, s.envelope.Source, to
}

// Paths decodes the signatures that have been seen, the commonest first.
func (s *Switch) Paths() (paths []Path) {
	for i := range s.recorder.paths {
		t := &s.recorder.paths[i]
		if t.Steps == nil {
			t.Steps = s.recorder.Decode(t.signature)[1:] // all start alike
		}
		paths = append(paths, Path{slices.Clone(t.Steps), t.Packets, t.From, t.To})
	}
	slices.SortStableFunc(paths, func(a, b Path) int { return cmp.Compare(b.Packets, a.Packets) })
	return paths
}
