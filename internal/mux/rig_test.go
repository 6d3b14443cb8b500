package mux

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const testChunk = 16 << 10

// An end is a Mux with a link and a host that only keep what they are given.
type end struct {
	*Mux
	messages []transports.Message
	granted  [][]byte
}

func newEnd(t testing.TB, accepting bool, options transports.Options) *end {
	held := mem.Held()
	e := new(end)
	e.Mux = New(Config{Accepting: accepting, Options: options}, idleLink{}, (*recorder)(e))
	e.SetChunkSize(testChunk)
	t.Cleanup(func() {
		e.Close(transports.ErrClosed)
		e.releaseAll()
		if mem.Held() > held || options.Budget.Used() != 0 {
			t.Errorf("%d bytes of buffers and %d of the budget are left", mem.Held()-held, options.Budget.Used())
		}
	})
	return e
}

type idleLink struct{}

func (idleLink) Wake()                   {}
func (idleLink) Detach(int, []byte)      {}
func (idleLink) Divert(int)              {}
func (idleLink) Alloc(n int) *mem.Buffer { return mem.Get(n) }

type recorder end

func (r *recorder) Deliver(m *transports.Message) { r.messages = append(r.messages, *m) }
func (*recorder) PeerReset(transports.StreamID)   {}
func (*recorder) PeerDraining()                   {}
func (*recorder) Probed()                         {}
func (*recorder) Closed(error)                    {}
func (*recorder) Poke()                           {}

func (e *end) releaseAll() {
	for _, m := range e.messages {
		m.Buffer.Release()
		e.Release(m.Receipt)
	}
	e.messages = e.messages[:0]
}

// An outcome is what a notifier heard.
type outcome struct {
	told int
	err  error
}

func (o *outcome) Sent(err error) { o.told, o.err = o.told+1, err }

func (e *end) put(stream transports.StreamID, flags transports.Flags, size int) *outcome {
	o := new(outcome)
	e.Send(&transports.Outgoing{Stream: stream, Flags: flags, Body: [][]byte{make([]byte, size)}, Notify: o})
	return o
}

// pack returns the next record, which is empty if there is none.
func (e *end) pack() []byte {
	e.Resume()
	for l, ok := e.NextLanding(); ok && len(e.granted) < MaxGrants; l, ok = e.NextLanding() {
		e.granted = append(e.granted, l.Into)
		e.Grant()
	}
	record := make([]byte, 4096)
	return record[:e.Pack(record)]
}

// settle carries traffic until there is none. Records cross on their way.
func settle(t *testing.T, a, b *end) {
	t.Helper()
	for moved := true; moved; {
		moved = false
		records := [][]byte{a.pack(), b.pack()}
		for i, from := range []*end{a, b} {
			to := []*end{b, a}[i]
			if err := to.Receive(records[i], nil); err != nil {
				t.Fatal(err)
			}
			size, ok := from.NextChunk()
			if moved = moved || ok || len(records[i]) > 0; !ok {
				continue
			}
			into := to.granted[0][:0]
			for _, piece := range from.TakeChunk(nil) {
				into = append(into, piece...)
			}
			from.ChunkSent()
			to.granted = to.granted[1:]
			if err := to.Landed(size); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// encode returns frames as a record, each with a payload of zeros.
func encode(frames ...frame) (record []byte) {
	for _, f := range frames {
		b := make([]byte, FrameSize+f.payload())
		f.put(b)
		record = append(record, b...)
	}
	return record
}

func (e *end) feed(t *testing.T, frames ...frame) {
	t.Helper()
	if err := e.Receive(encode(frames...), nil); err != nil {
		t.Fatal(err)
	}
}

func announce(stream transports.StreamID, size uint32) frame {
	return frame{kind: frameAnnounce, flags: transports.Open, value: size, stream: stream}
}
