package rc

import (
	"errors"
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// sizes are how much memory links use.
type sizes struct {
	record, chunk int
	// A shared queue has receives for so many records, and each peer may use credits of them.
	shared, credits int
	// own is how many each link posts, on a device without shared queues.
	own int
}

// tiers are tried in turn until one fits in the memory that may be registered.
var tiers = []sizes{
	{record: 16 << 10, chunk: driver.MaxChunk, shared: 512, credits: 128, own: 32},
	{record: 8 << 10, chunk: 64 << 10, shared: 64, credits: 16, own: 16},
	{record: minRecord, chunk: minChunk, shared: minCredits, credits: minCredits, own: minCredits},
}

// A use is one of the things for which a link on hardware takes registered memory.
type use int

const (
	forRecords use = iota
	forChunks
	forLandings
	useCount
)

// shared is what the links of one adapter have in common. An idle link has no memory of its own.
type shared struct {
	// tiers starts with the one that fitted.
	tiers []sizes
	// srq and its receives are nil unless the device has shared queues.
	srq      *rdma.SRQ
	receives *receives
	// lastResort has a buffer for each use, so that none can starve another when the pool is
	// dry. waiting has the links that found theirs in use, and starvedAt is when one last did.
	lastResort []*mem.Buffer
	waiting    ring.Queue[*link]
	starvedAt  cc.Time

	// Scratch space for posting.
	sends   []verbs.Send
	recvs   []verbs.Recv
	sges    []verbs.SGE
	pieces  [][]byte
	inlined []byte
}

func newShared(adapter *rdma.Adapter) (*shared, error) {
	s := &shared{tiers: tiers}
	if adapter.Info.Soft {
		return s, nil
	}
	if adapter.Memory.Scarce() {
		s.tiers = tiers[1:]
	}
	var err error
	if s.srq, err = adapter.MakeSRQ(s.tiers[0].shared); err != nil {
		return nil, err
	}
	for ; len(s.tiers) > 0; s.tiers = s.tiers[1:] {
		if err = s.reserve(&adapter.Memory, s.tiers[0]); err == nil {
			return s, nil
		}
	}
	return nil, errors.Join(err, s.Close())
}

func (s *shared) reserve(memory *rdma.Memory, z sizes) error {
	// A link's own receives are taken too, to see that they fit.
	count := z.own
	if s.srq != nil {
		count = z.shared
	}
	uses := []int{forRecords: z.record, forChunks: z.chunk, forLandings: z.chunk}
	buffers, err := memory.Reserve(append(uses, slices.Repeat([]int{z.record}, count)...))
	if err != nil {
		return err
	}
	s.lastResort = buffers[:useCount]
	if s.srq == nil {
		release(buffers[useCount:])
	} else {
		s.receives = newReceives(memory, buffers[useCount:])
		s.receives.queue = s.srq
	}
	return nil
}

// Close is called by the adapter, after the last link has ended.
func (s *shared) Close() (err error) {
	if s.srq != nil {
		err = s.srq.Close()
	}
	if s.receives != nil {
		release(s.receives.buffers)
	}
	release(s.lastResort)
	return err
}

func release(buffers []*mem.Buffer) {
	for _, b := range buffers {
		b.Release()
	}
}

// take returns a registered buffer, or nil if the link is to wait. A link that needs it to
// make any progress comes before those that would only go faster.
func (l *link) take(u use, size int, needed bool) *mem.Buffer {
	b := l.adapter.Memory.Spare(size)
	if b == nil && needed && l.holds[u] == 0 {
		b = l.takeNeeded(u, size)
	}
	if b != nil {
		l.holds[u]++
	}
	return b
}

func (l *link) takeNeeded(u use, size int) *mem.Buffer {
	if b := l.adapter.Memory.Needed(size); b != nil {
		return b
	}
	if b := l.shared.lastResort[u]; !b.Shared() {
		b.Retain()
		return b
	}
	l.starved = true
	if !l.waiting {
		l.waiting = true
		l.shared.waiting.Push(l)
	}
	return nil
}

// give undoes take, of a buffer that may be nil. The links that wait get their turn before this one.
func (l *link) give(u use, b *mem.Buffer) {
	if b == nil {
		return
	}
	b.Release()
	l.holds[u]--
	for l.shared.waiting.Len() > 0 {
		next := l.shared.waiting.Pop()
		next.waiting = false
		next.Wake()
	}
}

// receives are the buffers in which hardware takes records, for one link or for all.
type receives struct {
	queue interface {
		PostRecv([]verbs.Recv) (int, error)
	}
	memory  *rdma.Memory
	buffers []*mem.Buffer
	// idle are yet to be posted.
	idle []verbs.Recv
}

func newReceives(memory *rdma.Memory, buffers []*mem.Buffer) *receives {
	r := &receives{memory: memory, buffers: buffers}
	r.addAll()
	return r
}

// addAll is for a queue that has no receives.
func (r *receives) addAll() {
	r.idle = r.idle[:0]
	for slot := range uint64(len(r.buffers)) {
		r.add(slot)
	}
}

func (r *receives) add(slot uint64) {
	sge, _ := r.memory.SGE(r.buffers[slot].Bytes(), r.buffers[slot])
	r.idle = append(r.idle, verbs.Recv{ID: recordRecv.id(slot), Into: sge})
}

// reuse posts several at once, so that most calls do not wait for it.
func (r *receives) reuse(slot uint64) error {
	const batch = 16
	r.add(slot)
	if len(r.idle) < min(batch, len(r.buffers)/4) {
		return nil
	}
	return r.post()
}

func (r *receives) post() error {
	if len(r.idle) == 0 {
		return nil
	}
	n, err := r.queue.PostRecv(r.idle)
	r.idle = slices.Delete(r.idle, 0, n)
	return err
}
