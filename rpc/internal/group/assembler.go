package group

import (
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// An arrival is a call that a member has, and what it holds.
type arrival struct {
	number uint64
	core.Received
	// cost is what it has been charged, or 0 if its stream keeps the charge.
	cost int64
}

func (a *arrival) fromFeed() bool { return a.cost > 0 }

// An assembler cuts a feed's stream into calls, and checks them.
type assembler struct {
	guard  guard
	borrow bool
	// admit charges a call that has begun to arrive. Then deliver takes it over, or
	// else abandon does.
	admit            func(prefix) error
	deliver, abandon func(arrival)

	head [prefixSize]byte
	// rest is nil until head is whole. filled counts the bytes of whichever is open.
	rest    []byte
	filled  int
	current arrival
}

// take is given the stream's next bytes. After an error it is given no more.
func (a *assembler) take(b []byte) error {
	for len(b) > 0 {
		into := a.rest
		if into == nil {
			into = a.head[:]
		}
		n := copy(into[a.filled:], b)
		b, a.filled = b[n:], a.filled+n
		if a.filled < len(into) {
			break
		}
		step := a.finish
		a.filled = 0
		if a.rest == nil {
			step = a.begin
		}
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (a *assembler) begin() error {
	p := parsePrefix(a.head[:])
	if err := a.admit(p); err != nil {
		return err
	}
	a.current = arrival{number: p.number, cost: p.cost()}
	// The body starts on a multiple of 8 and, if it is large, on a page, as on a connection.
	skip := -p.header & 7
	if p.body > core.InlineLimit {
		skip = -p.header & (mem.PageSize - 1)
	}
	size := skip + p.header + p.body + a.guard.overhead()
	if a.borrow {
		a.current.Buffer = mem.Get(size)
		a.rest = a.current.Buffer.Bytes()[skip:]
	} else {
		a.rest = heap.Uninitialized(size)[skip:]
	}
	a.current.Header, a.current.Body = a.rest[:p.header:p.header], a.rest[p.header:][:p.body:p.body]
	return nil
}

func (a *assembler) finish() error {
	if err := a.guard.open(a.head[:], a.rest); err != nil {
		return err
	}
	whole := a.current
	a.rest, a.current = nil, arrival{}
	a.deliver(whole)
	return nil
}

func (a *assembler) close() {
	if a.rest != nil {
		a.abandon(a.current)
		a.rest, a.current = nil, arrival{}
	}
}
