// Temporary: the old oldConn, until groups are ported to the core.
package group

import (
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A oldConn carries messages on many streams at once: reliably, at most once, and
// in order within a stream. Each stream has a window, and a large message holds
// up no other stream. Its methods are safe for concurrent use.
type oldConn interface {
	// Start begins delivery to h. Call it once.
	Start(h oldHandler)

	// Send queues m without blocking. Until m.Notify has been told, m and the
	// memory that it names must not change.
	Send(m *oldOutgoing)
	// Detach ends the use of m.Header and m.Body without waiting for the peer:
	// whatever is still needed of them is copied, and is sent all the same.
	Detach(m *oldOutgoing)
	// Reset abandons a stream in both directions, and tells the peer.
	Reset(oldStreamID)
	// Release gives back the window and the budget that a message took. It does
	// not release the message's Buffer.
	Release(oldReceipt)

	// Wait receives from ready and returns true, unless cancel is closed first.
	// Meanwhile it may poll the network and call the handler for this stream,
	// which is much faster than being woken. ready must have a buffer.
	Wait(stream oldStreamID, ready, cancel <-chan struct{}) bool

	// Drain asks the peer to open no more streams.
	Drain()
	Info() transports.Info
	Stats() transports.Stats
	// Close drops what is queued, and returns after oldHandler.OnClose.
	Close() error
}

// A oldHandler hears what arrives on a oldConn. Its methods are called one at a time.
// They must not block, nor call Detach, Wait, Stats or Close.
type oldHandler interface {
	// OnMessage takes a message, but must not keep m itself. It may return work
	// for the transport to start.
	OnMessage(m *oldMessage) transports.Job
	// OnReset says that the peer abandoned a stream.
	OnReset(oldStreamID)
	// OnDrain says that the peer called Drain.
	OnDrain()
	// OnClose is the last call. Every oldOutgoing has been notified by then.
	OnClose(cause error)
}

// A oldStreamID names a stream. Only the dialling side opens streams, and it never
// uses a number twice.
type oldStreamID uint64

// oldFlags give a message's place in its stream.
type oldFlags uint8

// The flags.
const (
	// Open marks the first message of a stream.
	oldOpen oldFlags = 1 << iota
	// Close marks the last message of a stream in either direction. What the
	// other side has not yet sent is dropped.
	oldClose
)

// oldMaxHeader is the size of the largest message header.
const oldMaxHeader = 1<<16 - 1

// An oldOutgoing is a message to send.
type oldOutgoing struct {
	Stream oldStreamID
	Flags  oldFlags
	// Borrow, with Open, has the stream's incoming messages delivered in pool
	// buffers.
	Borrow bool
	// Into, with Open, offers memory for the body of a large incoming message. A oldConn
	// may ignore it. It is in use until that message is delivered, the stream's end
	// is reported, or Detach returns after a Reset.
	Into []byte
	// Header is for the RPC layer's own use.
	Header []byte
	// Body holds the message in pieces.
	Body   [][]byte
	Notify oldNotifier
}

// A oldNotifier hears, once, that a transport has finished with an oldOutgoing.
type oldNotifier interface {
	// Sent has a nil error if the message is on its way. It may be called during
	// any method of the oldConn, must not block, and may call only Release and Reset.
	Sent(error)
}

// A oldMessage is a message that arrived.
type oldMessage struct {
	Stream oldStreamID
	Flags  oldFlags
	// Header and Body belong to the garbage collector, unless Buffer is set.
	// The receiver may write to them.
	Header, Body []byte
	// Buffer, if set, holds Body, and maybe Header. The receiver owns one
	// reference to it.
	Buffer *mem.Buffer
	// Oversize is the size of a body that exceeds Limits.MaxMessage and was left
	// out, or 0. Nothing more arrives on the stream.
	Oversize int
	// oldReceipt must be given to Release, once.
	Receipt oldReceipt
}

// A oldReceipt records what a message holds. Only its oldConn can read it.
type oldReceipt struct {
	Stream                 oldStreamID
	Window, Credit, Budget uint32
}

type oldBudget struct{}

func (oldBudget) TryTake(int64) bool { return true }
func (oldBudget) Return(int64)       {}

var oldOptions struct {
	Budget oldBudget
	Borrow bool
	Limits transports.Limits
}

type OldConn = oldConn
