package netem

import (
	"cmp"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// maxReads bounds one Receive when everything that comes is lost or held back.
const maxReads = 64

// A wire cuts each batch at its damaged packets. The runs between them go on as
// batches, and are copied only to be delayed.
type wire struct {
	softroce.Wire
	injector *Injector
	out, in  direction

	// part is the batch being handed to the inner wire.
	part    softroce.Batch
	scratch []byte
	icrc    roce.ICRC

	// ready is what is left of the inner wire's last read, in its memory.
	ready ring.Queue[softroce.Datagrams]
	// lent holds what the last Receive returned, if that had been held back.
	lent *mem.Buffer
}

func (w *wire) Send(now cc.Time, b *softroce.Batch) error {
	w.sendDue(now)
	config := w.injector.config.Load()
	w.injector.sent.Add(uint64(packets(b.Size, b.Segment)))
	var err error
	run := 0
	for at := 0; at < b.Size; at += b.Segment {
		f := w.out.draw(config)
		if f == 0 {
			continue
		}
		err = cmp.Or(err, w.sendRun(now, config.Delay, b, run, at))
		run = min(at+b.Segment, b.Size)
		p := w.copyOf(b, at, run)
		copies, late := w.out.damage(w.injector, f, &p)
		for range copies {
			err = cmp.Or(err, w.sendAfter(now, config.Delay+late, p, b.Path))
		}
	}
	return cmp.Or(err, w.sendRun(now, config.Delay, b, run, b.Size))
}

// sendRun sends the undamaged packets between two offsets of b.
func (w *wire) sendRun(now cc.Time, delay time.Duration, b *softroce.Batch, from, to int) error {
	switch {
	case from == to:
		return nil
	case delay > 0 || from > 0 && checksID(b):
		return w.sendAfter(now, delay, w.copyOf(b, from, to), b.Path)
	case to-from == b.Size:
		return w.Wire.Send(now, b)
	}
	w.cut(b, from, to)
	defer clear(w.part.Pieces)
	return w.Wire.Send(now, &w.part)
}

// cut makes part the packets between two offsets of b.
func (w *wire) cut(b *softroce.Batch, from, to int) {
	w.part = softroce.Batch{
		To: b.To, Class: b.Class, Path: b.Path, Pieces: w.part.Pieces[:0], Segment: min(b.Segment, to-from), Size: to - from,
	}
	for _, piece := range b.Pieces {
		if start, end := max(from, 0), min(to, len(piece)); start < end {
			w.part.Pieces = append(w.part.Pieces, piece[start:end])
		}
		from, to = from-len(piece), to-len(piece)
	}
}

// copyOf returns, in scratch, the packets between two offsets of b.
func (w *wire) copyOf(b *softroce.Batch, from, to int) softroce.Datagrams {
	w.cut(b, from, to)
	w.scratch = w.part.Join(w.scratch[:0])
	clear(w.part.Pieces)
	if from > 0 && checksID(b) {
		w.renumber(b, w.scratch)
	}
	return softroce.Datagrams{From: b.To, Class: b.Class, Data: w.scratch, Segment: w.part.Segment}
}

// checksID reports whether the peer may see the IPv4 identification. Cutting a
// batch changes that, which only a soft device overlooks.
func checksID(b *softroce.Batch) bool { return b.To.Port() == verbs.RoCEPort && b.To.Addr().Is4() }

// renumber gives packets from b the ICRCs of a batch of their own.
func (w *wire) renumber(b *softroce.Batch, run []byte) {
	envelope := roce.Envelope{Source: w.Addr(), Destination: b.To}
	for packet := range slices.Chunk(run, b.Segment) {
		w.icrc.Seal(&envelope, packet)
		envelope.ID++
	}
}

func (w *wire) sendAfter(now cc.Time, delay time.Duration, d softroce.Datagrams, path uint8) error {
	if delay > 0 {
		w.hold(&w.out, now.Add(delay), d, path)
		return nil
	}
	w.part = softroce.Batch{
		To: d.From, Class: d.Class, Path: path, Pieces: append(w.part.Pieces[:0], d.Data), Segment: d.Segment, Size: len(d.Data),
	}
	return w.Wire.Send(now, &w.part)
}

func (w *wire) sendDue(now cc.Time) {
	for h, ok := w.out.held.take(now); ok; h, ok = w.out.held.take(now) {
		_ = w.sendAfter(now, 0, h.Datagrams, h.path) // to its sender, the network has lost it
		h.buffer.Release()
	}
}

// Receive also sends what is due, since a device with nothing to send does not
// call Send.
func (w *wire) Receive(now cc.Time) (softroce.Datagrams, bool) {
	w.lent.Release()
	w.lent = nil
	w.sendDue(now)
	if w.ready.Len() == 0 {
		if h, ok := w.in.held.take(now); ok {
			w.lent = h.buffer
			return h.Datagrams, true
		}
	}
	for reads := 0; w.ready.Len() == 0; reads++ {
		if reads == maxReads {
			return softroce.Datagrams{}, false
		}
		d, ok := w.Wire.Receive(now)
		if !ok || len(d.Data) == 0 {
			return d, ok
		}
		w.admit(now, d)
	}
	return w.ready.Pop(), true
}

// admit damages what the inner wire received.
func (w *wire) admit(now cc.Time, d softroce.Datagrams) {
	config := w.injector.config.Load()
	w.injector.received.Add(uint64(packets(len(d.Data), d.Segment)))
	run := 0
	for at := 0; at < len(d.Data); at += d.Segment {
		f := w.in.draw(config)
		if f == 0 {
			continue
		}
		w.receiveAfter(now, config.Delay, slice(d, run, at))
		run = min(at+d.Segment, len(d.Data))
		p := slice(d, at, run)
		copies, late := w.in.damage(w.injector, f, &p)
		if copies == 2 && config.Delay+late == 0 {
			// The next wire may damage each in place, so they must not share memory.
			w.hold(&w.in, now, p, 0)
			copies--
		}
		for range copies {
			w.receiveAfter(now, config.Delay+late, p)
		}
	}
	w.receiveAfter(now, config.Delay, slice(d, run, len(d.Data)))
}

func (w *wire) receiveAfter(now cc.Time, delay time.Duration, d softroce.Datagrams) {
	switch {
	case len(d.Data) == 0:
	case delay > 0:
		w.hold(&w.in, now.Add(delay), d, 0)
	default:
		w.ready.Push(d)
	}
}

func (w *wire) hold(side *direction, due cc.Time, d softroce.Datagrams, path uint8) {
	if !side.held.add(due, d, path) {
		for packet := range slices.Chunk(d.Data, d.Segment) {
			w.injector.count(lose, isData(packet))
		}
	}
}

func (w *wire) Deadline() cc.Time {
	if w.ready.Len() > 0 {
		return 0
	}
	return min(w.Wire.Deadline(), w.out.held.deadline(), w.in.held.deadline())
}

func (w *wire) Close() error {
	w.lent.Release()
	w.lent = nil
	w.out.held.discard()
	w.in.held.discard()
	return w.Wire.Close()
}

func packets(size, segment int) int { return (size + segment - 1) / segment }

func slice(d softroce.Datagrams, from, to int) softroce.Datagrams {
	d.Data, d.Segment = d.Data[from:to], min(d.Segment, to-from)
	return d
}
