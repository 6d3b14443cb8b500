// Package transports is the vocabulary between package rpc and whatever moves its bytes.
// Its subpackages are the implementations, and package auto chooses among them.
//
// A program that makes calls meets only [Info], [Stats] and the errors. A new transport
// implements [Transport] and [Link], passes the suite in transporttest, and is made known
// with rpc.Transports or auto.Register.
package transports

import (
	"context"
	"errors"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Transport makes links. Every one starts as a TCP connection, over which the two ends
// exchange whatever the transport needs. Dial speaks first. After a success the Link owns
// that socket; after an error the caller does.
type Transport interface {
	// Name is the transport's scheme in a target.
	Name() string
	Dial(ctx context.Context, s *Setup) (Link, error)
	Accept(ctx context.Context, s *Setup) (Link, error)
}

// A Link moves bytes to and from one peer on two lanes, each reliable and ordered. Records
// carry small messages and control, and chunks carry the bodies of large messages, so
// that those hold up nothing else. A link knows nothing of what either holds.
//
// Its methods are safe for concurrent use.
type Link interface {
	// Start has the link take what e has to send, and give it what arrives. It is called once.
	Start(e Endpoint)
	// Wake says that Pending has gained a bit. It must neither block nor call the endpoint.
	Wake()
	// Sizes are those of the largest record and chunk, at least MinSize each. Both ends
	// must have the same size of chunk.
	Sizes() (record, chunk int)
	Info() Info
	Stats() Stats
	// Close ends the link, and returns once a link that was started has called Closed.
	Close() error
}

// MinSize is the least size of a link's largest record and of its largest chunk.
const MinSize = 128

// An Endpoint is the connection above a Link. No method waits for the peer. A link may
// send on one goroutine while it receives on another.
type Endpoint interface {
	// Pending says what the link can take now. It is cheap, and only the link's own calls
	// clear a bit.
	Pending() Pending

	// NextRecord returns a record to send, or nil. The link releases it.
	NextRecord() *mem.Buffer
	// NextChunk appends to pieces the next chunk to send, which may be empty, and reports
	// whether there is one. The link may read that memory until it calls ChunkSent.
	NextChunk(pieces [][]byte) ([][]byte, bool)
	// ChunkSent says that the link has finished with its oldest chunk.
	ChunkSent()

	// Receive takes a record, which it may overwrite but does not keep. An error, here or
	// from Landed, is the cause with which the link must end.
	Receive(record []byte) error
	// NextLanding returns the place for the next chunk that has none yet, and the buffer
	// that holds it if the garbage collector does not. If too many chunks have overtaken
	// the records it returns nil, until Pending has Landings.
	NextLanding() (into []byte, owner *mem.Buffer)
	// Landed says that the oldest landing now holds its chunk, of n bytes.
	Landed(n int) error

	// Closed is the last call. By then the link has stopped using chunks and landings.
	Closed(cause error)
}

// Pending is a set of things that an Endpoint has for its Link.
type Pending uint32

// Records and Chunks are to be sent. Landings says that the final place of the next
// incoming chunk is known, which matters to a link that asks before the chunk arrives.
const (
	Records Pending = 1 << iota
	Chunks
	Landings
)

var (
	// ErrClosed is the cause of a connection's end after Close.
	ErrClosed = errors.New("the connection was closed")
	// ErrPeerClosed is the cause of its end when the peer closed it or exited.
	ErrPeerClosed = errors.New("the peer closed the connection")
	// ErrDeadPath is wrapped when the peer is there but data does not reach it.
	ErrDeadPath = errors.New("the data path does not work")
	// ErrServerDevice is wrapped when Accept cannot use the device that it was told to
	// use, or cannot open the one that it picked.
	ErrServerDevice = errors.New("the server cannot use its device")
	// ErrTLSRequired is wrapped when a client without TLS dials a server with it.
	ErrTLSRequired = errors.New("the server requires it and the client does not use it")
	// ErrTLSUnexpected is wrapped when a client with TLS dials a server without it.
	ErrTLSUnexpected = errors.New("the client uses it and the server does not")
	// ErrTampered is wrapped when a sealed connection ends on bytes that its peer did not
	// send, or not then.
	ErrTampered = errors.New("a message failed authentication")
)
