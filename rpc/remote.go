package rpc

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A Range is a part of an exposed region, and the local memory that it is read into or written from.
type Range = transports.Range

// Rights say what a peer may do to a region.
type Rights = transports.Rights

// The rights, which combine with |.
const (
	Readable = transports.Readable
	Writable = transports.Writable
)

// A Remote is one end of a connection, as far as it exposes memory to the other end and uses
// what that exposes. Those of one connection are equal. Its methods are safe for concurrent use.
type Remote struct{ conn *core.Conn }

// Remote returns the client's end.
func (c *Conn) Remote() Remote { return Remote{c.core} }

// RemoteOf returns the server's end of the connection of a handler's call. It outlasts the call.
// For any other context, as that of a call over HTTP/2, its methods fail.
func RemoteOf(ctx context.Context) Remote {
	if call := callOf(ctx); call != nil && call.conn != nil {
		return Remote{call.conn.core}
	}
	return Remote{}
}

var errNoRemote = errorf(codes.FailedPrecondition, "regions need a connection of Verbatim's own; use Conn.Remote, or rpc.RemoteOf with a handler's context")

// A Region is memory that is exposed to one connection.
type Region struct{ region *core.Region }

// Handle names the region to the peer, on its connection alone. Send it in any ulong field.
func (r *Region) Handle() uint64 { return r.region.Handle() }

// Revoke ends the peer's access, and fails what it has in progress. Once it returns, the memory
// is never touched again. It may be called more than once.
func (r *Region) Revoke() { r.region.Revoke() }

// Done is closed once the region has been revoked: by Revoke, by the end of its connection, or
// because its arena was closed.
func (r *Region) Done() <-chan struct{} { return r.region.Done() }

// Expose lets the peer read or write memory until the region is revoked.
func (r Remote) Expose(memory []byte, rights Rights) (*Region, error) {
	switch {
	case r.conn == nil:
		return nil, errNoRemote
	case len(memory) == 0 || rights == 0 || rights&^(Readable|Writable) != 0:
		return nil, errorf(codes.InvalidArgument, "a region needs some memory, and rpc.Readable, rpc.Writable or both")
	}
	use := arenas.NewUse(memory)
	region, err := r.conn.Expose(memory, rights, use.End)
	if err != nil {
		return nil, connectionError(err)
	}
	use.Begin(region.Revoke)
	return &Region{region}, nil
}

// Read fills the Data of each range from the peer's region. Once it returns, even by deadline,
// that memory is never touched again. After an error, any part of it may have been filled.
func (r Remote) Read(ctx context.Context, handle uint64, ranges ...Range) error {
	return r.access(ctx, handle, Readable, ranges)
}

// Write copies the Data of each range to the peer's region, and returns when it is there. After an
// error, any part of it may be written yet, but never over a later Write on this connection.
func (r Remote) Write(ctx context.Context, handle uint64, ranges ...Range) error {
	return r.access(ctx, handle, Writable, ranges)
}

func (r Remote) access(ctx context.Context, handle uint64, need Rights, ranges []Range) error {
	if r.conn == nil {
		return errNoRemote
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	switch err := r.conn.Access(ctx, handle, need, ranges); {
	case err == nil:
		return nil
	case errors.Is(err, core.ErrCancelled):
		return contextError(ctx)
	case errors.Is(err, core.ErrUnknownHandle):
		return &localError{codes.NotFound, err}
	case errors.Is(err, core.ErrForbidden):
		return &localError{codes.PermissionDenied, err}
	case errors.Is(err, core.ErrOutside):
		return &localError{codes.OutOfRange, err}
	default:
		return connectionError(err)
	}
}
