package rc

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// gather makes a chunk's gather list. Pieces that the device can use go from where they lie, as
// long as SGEs last; each run of the others is copied to the chunk's stage, and takes one SGE.
func (l *link) gather(c *chunk, pieces [][]byte) {
	pieces = slices.DeleteFunc(pieces, func(piece []byte) bool { return len(piece) == 0 })
	for _, piece := range pieces {
		c.size += len(piece)
	}
	limit := l.chunkQP.Limits().SendSGEs
	var staged []byte
	inRun := false
	for i, piece := range pieces {
		// Unless this piece is the last, one SGE is kept for whatever follows it.
		if len(c.gather)+min(2, len(pieces)-i) <= limit {
			if sge, ok := l.inPlace(c, piece); ok {
				c.gather, inRun = append(c.gather, sge), false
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
			c.gather, inRun = append(c.gather, sge), true
		}
		staged = append(staged, piece...)
		run := &c.gather[len(c.gather)-1]
		run.Data = run.Data[:len(run.Data)+len(piece)]
	}
	c.staged = staged != nil
	if !c.staged && !c.inArena {
		l.unstage(c)
	}
}

// restage copies all of a chunk that has not been posted to its stage.
func (l *link) restage(c *chunk) {
	whole := mem.Get(c.size)
	defer whole.Release()
	data := whole.Bytes()[:0]
	for _, sge := range c.gather {
		data = append(data, sge.Data...)
	}
	sge, _ := l.adapter.Memory.SGE(append(c.stage.Bytes()[:0], data...), c.stage)
	clear(c.gather)
	c.gather, c.staged, c.inArena = append(c.gather[:0], sge), true, false
}

func (l *link) inPlace(c *chunk, piece []byte) (verbs.SGE, bool) {
	if l.adapter.Info.Soft {
		return verbs.SGE{Data: piece}, true
	}
	if sge, ok := l.adapter.Memory.InArena(piece); ok {
		c.inArena = true
		return sge, true
	}
	sge, owner := l.adapter.Memory.Allocated(piece)
	if owner != nil {
		l.lent.Push(owner)
		c.lent++
	}
	return sge, owner != nil
}
