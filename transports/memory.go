package transports

import "context"

// This file has what a link may add, to move the application's own memory with fewer copies.

// A Scatterer is an Endpoint whose chunks can land in several pieces of memory.
type Scatterer interface {
	// NextLandings is NextLanding, but appends the pieces of the place.
	NextLandings(pieces [][]byte) [][]byte
}

// A Pinner is a Poller whose device may go on using memory after Detach and Divert, as a NIC does.
type Pinner interface {
	// Pins reports whether this link's device is such a one.
	Pins() bool
	// AwaitUnpinned returns once it has let go of what was detached or diverted before the call.
	AwaitUnpinned()
}

// A Range is a part of an exposed region, and the local memory that it is read into or written from.
type Range struct {
	Offset int64
	Data   []byte
}

// Rights say what a peer may do to a region.
type Rights uint8

// The rights, which combine.
const (
	Readable Rights = 1 << iota
	Writable
)

// An Accessor is a Link that reads and writes its peer's regions without messages.
type Accessor interface {
	// UseHost is called before Start. It reports whether this link can be an Accessor.
	UseHost(Host) bool
	// Access reads or writes ranges, by which right it needs. It returns those that it leaves
	// to messages, which are also how a refusal is explained. Its only error is that of ctx.
	// When it returns, their memory is not in use.
	Access(ctx context.Context, handle uint64, need Rights, ranges []Range) (rest []Range, err error)
	// Answer answers the peer's Host.Ask. It may block.
	Answer(question []byte) []byte
	// Withdraw ends all access to a region that Host.Region no longer has, and reports whether
	// the peer had any. Its Forget is then called.
	Withdraw(handle uint64) bool
	// Forget says that a region of the peer's is gone. It must not block.
	Forget(handle uint64)
}

// A Host is the connection above an Accessor.
type Host interface {
	// Ask has the peer's link answer a question of up to 4 KiB, with as much.
	Ask(ctx context.Context, question []byte) ([]byte, error)
	// Region returns one that this end exposes, or no rights.
	Region(handle uint64) ([]byte, Rights)
}
