// Package transports is the vocabulary between the RPC layer and whatever moves
// its messages. Its subpackages are the implementations, and package auto chooses
// among them.
//
// A program that makes calls meets only [Info], [Stats] and the errors. A new
// transport implements [Transport] and [Conn], passes the suite in transporttest,
// and is made known with auto.Register or rpc.Transports.
package transports

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Conn carries messages on many streams at once: reliably, at most once, and
// in order within a stream. Each stream has a window, and a large message holds
// up no other stream. Its methods are safe for concurrent use.
type Conn interface {
	// Start begins delivery to h. Call it once.
	Start(h Handler)

	// Send queues m without blocking. Until m.Notify has been told, m and the
	// memory that it names must not change.
	Send(m *Outgoing)
	// Detach ends the use of m.Header and m.Body without waiting for the peer:
	// whatever is still needed of them is copied, and is sent all the same.
	Detach(m *Outgoing)
	// Reset abandons a stream in both directions, and tells the peer.
	Reset(StreamID)
	// Release gives back the window and the budget that a message took. It does
	// not release the message's Buffer.
	Release(Receipt)

	// Wait receives from ready and returns true, unless cancel is closed first.
	// Meanwhile it may poll the network and call the handler for this stream,
	// which is much faster than being woken. ready must have a buffer.
	Wait(stream StreamID, ready, cancel <-chan struct{}) bool

	// Drain asks the peer to open no more streams.
	Drain()
	Info() Info
	Stats() Stats
	// Close drops what is queued, and returns after Handler.OnClose.
	Close() error
}

// A Handler hears what arrives on a Conn. Its methods are called one at a time.
// They must not block, nor call Detach, Wait, Stats or Close.
type Handler interface {
	// OnMessage takes a message, but must not keep m itself. It may return work
	// for the transport to start.
	OnMessage(m *Message) Job
	// OnReset says that the peer abandoned a stream.
	OnReset(StreamID)
	// OnDrain says that the peer called Drain.
	OnDrain()
	// OnClose is the last call. Every Outgoing has been notified by then.
	OnClose(cause error)
}

// A StreamID names a stream. Only the dialling side opens streams, and it never
// uses a number twice.
type StreamID uint64

// Flags give a message's place in its stream.
type Flags uint8

// The flags.
const (
	// Open marks the first message of a stream.
	Open Flags = 1 << iota
	// Close marks the last message of a stream in either direction. What the
	// other side has not yet sent is dropped.
	Close
)

// MaxHeader is the size of the largest message header.
const MaxHeader = 1<<16 - 1

// An Outgoing is a message to send.
type Outgoing struct {
	Stream StreamID
	Flags  Flags
	// Borrow, with Open, has the stream's incoming messages delivered in pool
	// buffers.
	Borrow bool
	// Into, with Open, offers memory for the body of a large incoming message. A Conn
	// may ignore it. It is in use until that message is delivered, the stream's end
	// is reported, or Detach returns after a Reset.
	Into []byte
	// Header is for the RPC layer's own use.
	Header []byte
	// Body holds the message in pieces.
	Body   [][]byte
	Notify Notifier
}

// A Notifier hears, once, that a transport has finished with an Outgoing.
type Notifier interface {
	// Sent has a nil error if the message is on its way. It may be called during
	// any method of the Conn, must not block, and may call only Release and Reset.
	Sent(error)
}

// A Message is a message that arrived.
type Message struct {
	Stream StreamID
	Flags  Flags
	// Header and Body belong to the garbage collector, unless Buffer is set.
	// The receiver may write to them.
	Header, Body []byte
	// Buffer, if set, holds Body, and maybe Header. The receiver owns one
	// reference to it.
	Buffer *mem.Buffer
	// Oversize is the size of a body that exceeds Limits.MaxMessage and was left
	// out, or 0. Nothing more arrives on the stream.
	Oversize int
	// Receipt must be given to Release, once.
	Receipt Receipt
}

// A Receipt records what a message holds. Only its Conn can read it.
type Receipt struct {
	Stream                 StreamID
	Window, Credit, Budget uint32
}

var (
	// ErrStreamEnded is given to the notifier of a message whose stream was reset
	// or closed before it left.
	ErrStreamEnded = errors.New("the stream has ended")
	// ErrClosed is the cause of a connection's end after Close.
	ErrClosed = errors.New("the connection was closed")
	// ErrPeerClosed is the cause of its end when the peer closed it or exited.
	ErrPeerClosed = errors.New("the peer closed the connection")
	// ErrDeadPath is wrapped when the peer is there but data does not reach it.
	ErrDeadPath = errors.New("the data path does not work")
	// ErrServerDevice is wrapped when Accept cannot use the device that it was told to
	// use, or cannot open the one that it picked.
	ErrServerDevice = errors.New("the server cannot use its device")
	// ErrTampered is wrapped when a sealed connection ends on a message that its
	// peer did not send, or not then.
	ErrTampered = errors.New("a message failed authentication")
)
