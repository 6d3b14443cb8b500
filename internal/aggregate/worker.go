package aggregate

import (
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/ring"
)

const (
	// Never is the deadline of a worker that waits for nothing.
	Never = time.Duration(math.MaxInt64)

	maxTimeout = time.Second
	// A round trip includes the wait for what other workers have lost. So the timeout follows
	// the shortest of each so many, where an average would feed on itself.
	sampleRun = 32
)

// A Worker is one rank's end of a job. Its times count from any fixed moment.
type Worker struct {
	terms Terms
	place int

	// The current operation has the pieces from first up to end, and lacks the results of left.
	data       []byte
	typ        reduce.Type
	op         reduce.Op
	first, end uint64
	left       int
	// awaited has the piece that each slot is at. due have yet to be sent, and sent have been.
	awaited []awaited
	due     ring.Queue[uint64]
	sent    ring.Queue[uint64]

	minTimeout, timeout time.Duration
	// backedOffAt is when the timeout was last doubled.
	backedOffAt time.Duration
	shortest    time.Duration
	samples     int

	datagram []byte
	// Resent counts the pieces that were sent again.
	Resent uint64
}

type awaited struct {
	piece  uint64
	sentAt time.Duration
	sends  int
}

// NewWorker returns a worker that has this place among its switch's children. It sends no piece
// again sooner than minTimeout.
func NewWorker(terms Terms, place int, minTimeout time.Duration) *Worker {
	return &Worker{
		terms: terms, place: place, awaited: make([]awaited, terms.Slots),
		minTimeout: minTimeout, timeout: 4 * minTimeout, shortest: Never,
	}
}

// Start begins an allreduce in place. The last one must be done.
func (w *Worker) Start(data []byte, typ reduce.Type, op reduce.Op) {
	w.data, w.typ, w.op, w.left = data, typ, op, (len(data)+w.terms.Piece-1)/w.terms.Piece
	w.first, w.end = w.end, w.end+uint64(w.left)
	for i := range min(w.left, w.terms.Slots) {
		w.await(w.first + uint64(i))
	}
}

// Done reports whether the vector holds the result.
func (w *Worker) Done() bool { return w.left == 0 }

func (w *Worker) slot(piece uint64) *awaited { return &w.awaited[piece%uint64(len(w.awaited))] }

func (w *Worker) await(piece uint64) {
	*w.slot(piece) = awaited{piece: piece}
	if piece < w.end {
		w.due.Push(piece)
	}
}

func (w *Worker) bytes(piece uint64) []byte {
	rest := w.data[int(piece-w.first)*w.terms.Piece:]
	return rest[:min(len(rest), w.terms.Piece)]
}

// Poll returns the next datagram for the switch, or nil. It is valid until the next call.
func (w *Worker) Poll(now time.Duration) []byte {
	var piece uint64
	switch {
	case w.due.Len() > 0:
		piece = w.due.Pop()
	case w.Deadline() <= now:
		piece = w.sent.Pop()
		w.Resent++
		if w.slot(piece).sentAt >= w.backedOffAt {
			w.timeout, w.backedOffAt = min(2*w.timeout, maxTimeout), now
		}
	default:
		return nil
	}
	s := w.slot(piece)
	s.sentAt, s.sends = now, s.sends+1
	w.sent.Push(piece)
	p := Packet{Job: w.terms.Job, Child: w.place, piece: piece, typ: w.typ, op: w.op, payload: w.bytes(piece)}
	w.datagram = p.encode(w.datagram)
	return w.datagram
}

// Deadline is when Poll next has something.
func (w *Worker) Deadline() time.Duration {
	if w.due.Len() > 0 {
		return 0
	}
	w.forget()
	if w.sent.Len() == 0 {
		return Never
	}
	return w.slot(*w.sent.At(0)).sentAt + w.timeout
}

// forget drops the oldest of sent while they have their results.
func (w *Worker) forget() {
	for w.sent.Len() > 0 && w.slot(*w.sent.At(0)).piece != *w.sent.At(0) {
		w.sent.Pop()
	}
}

// Handle takes a packet, and reports whether it was a result that the worker lacked.
func (w *Worker) Handle(now time.Duration, p Packet) bool {
	s := w.slot(p.piece)
	if !p.Result || p.Job != w.terms.Job || s.piece != p.piece || s.sends == 0 ||
		p.typ != w.typ || p.op != w.op || len(p.payload) != len(w.bytes(p.piece)) {
		return false
	}
	copy(w.bytes(p.piece), p.payload)
	if s.sends == 1 {
		w.sample(now - s.sentAt)
	}
	w.await(p.piece + uint64(w.terms.Slots))
	w.forget()
	w.left--
	if w.left == 0 {
		w.data = nil
	}
	return true
}

func (w *Worker) sample(roundTrip time.Duration) {
	w.samples++
	if w.samples%sampleRun == 0 {
		w.shortest = roundTrip
	}
	w.shortest = min(w.shortest, roundTrip)
	w.timeout = min(w.minTimeout+4*w.shortest, maxTimeout)
}
