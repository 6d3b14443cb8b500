package rc

import (
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// gather appends the gather list of l.pieces to l.sges. Pieces that
// the device can use go from where they lie, as long as SGEs last; each run of the
// others is copied to the chunk's stage, and takes one SGE.
func (l *link) gather(c *chunk) {
	defer clear(l.pieces)
	limit := len(l.sges) + l.chunkQP.Limits().SendSGEs
	var staged []byte
	inRun := false
	for i, piece := range l.pieces {
		// Unless this piece is the last, one SGE is kept for whatever follows it.
		if len(l.sges)+min(2, len(l.pieces)-i) <= limit {
			if sge, ok := l.inPlace(c, piece); ok {
				l.sges, inRun = append(l.sges, sge), false
				continue
			}
		}
		if staged == nil {
			if c.stage == nil {
				c.stage = mem.Get(c.size)
			}
			staged = c.stage.Bytes()[:0]
		}
		if !inRun {
			sge, _ := l.adapter.Memory.SGE(staged[len(staged):], c.stage)
			l.sges, inRun = append(l.sges, sge), true
		}
		staged = append(staged, piece...)
		run := &l.sges[len(l.sges)-1]
		run.Data = run.Data[:len(run.Data)+len(piece)]
	}
}

func (l *link) inPlace(c *chunk, piece []byte) (verbs.SGE, bool) {
	if l.adapter.Info.Soft {
		return verbs.SGE{Data: piece}, true
	}
	sge, owner := l.adapter.Memory.Allocated(piece)
	if owner != nil {
		l.lent.Push(owner)
		c.lent++
	}
	return sge, owner != nil
}
