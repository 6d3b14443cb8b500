package simhost

import (
	"github.com/verbatim-rpc/verbatim/cc"
)

// A Transfer is one message between two hosts, on a connection of its own.
type Transfer struct {
	From, To *Host
	Path     cc.Path
	// Size bytes are sent in chunks. Each is read from Source and lands in Sink, and is
	// as long as Source, or what is left.
	Size         int64
	Source, Sink []byte
	// Landed is told of each chunk, as the receiver's application would be.
	Landed func(n int)
	// Failed is told if the connection stops working.
	Failed func(cause error)
}

// A Flow is a transfer or a feed in progress.
type Flow interface {
	// Stats are the sender's.
	Stats() cc.Stats
	Close()
}

// Connect starts a transfer, with no set-up on the network. It moves as its hosts have turns.
func Connect(plan *Plan, t Transfer) (Flow, error) {
	if plan.protocol == "ud" {
		return connectUD(&transfer{Transfer: t, plan: plan})
	}
	return connectRC(&transfer{Transfer: t, plan: plan})
}

type transfer struct {
	Transfer
	plan *Plan
	// Invariant: delivered <= posted <= Size.
	posted, delivered int64
}

// depth is how many chunks are kept posted: enough that only the window holds them back.
func (t *transfer) depth() int {
	chunk := int64(len(t.Source))
	return int(min((t.Size-1)/chunk+1, int64(t.Path.MaxWindow)/chunk+2))
}

// nextChunk returns at most so many bytes to post next, and none at the end.
func (t *transfer) nextChunk(most int) []byte {
	n := min(int64(most), int64(len(t.Source)), t.Size-t.posted)
	t.posted += n
	return t.Source[:n]
}

func (t *transfer) landed(n int) {
	t.delivered += int64(n)
	t.Landed(n)
}

func (t *transfer) check(err error) {
	if err != nil {
		t.Failed(err)
	}
}
