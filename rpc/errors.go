package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/attempts"
	"github.com/verbatim-rpc/verbatim/transports"
)

// ErrServerClosed is returned by Serve on a server that has been shut down.
var ErrServerClosed = errors.New("rpc: the server has been shut down")

var errAbandoned = errorf(codes.Internal, "the server abandoned the call")

// A localError is a status that arose at this end, and so still has its cause
// for errors.Is and errors.As.
type localError struct {
	code  codes.Code
	cause error
}

func errorf(code codes.Code, format string, args ...any) error {
	return &localError{code, fmt.Errorf(format, args...)}
}

// withCode gives err a code, unless it is a status.
func withCode(code codes.Code, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return &localError{code, err}
}

func (e *localError) GRPCStatus() *status.Status { return status.New(e.code, e.cause.Error()) }
func (e *localError) Error() string              { return e.GRPCStatus().String() }
func (e *localError) Unwrap() error              { return e.cause }

// NotExecuted reports whether err is that of a call which surely did not run:
// it never left, or the server refused it before any handler or interceptor saw
// it. Such a call is safe to repeat. After any other error it may have run. If an
// interceptor tried the call several times, it is true only if no attempt can have run.
//
// A handler that returns such an error has itself run, so it is false at that handler's client.
func NotExecuted(err error) bool { return attempts.NoneRan(err) }

// unexecuted marks a status for NotExecuted. The mark does not travel with an
// error that a handler passes on.
type unexecuted struct {
	error
	// closed says that the connection takes no more calls, and busy that the server
	// had no room for this one. Another server may.
	closed, busy bool
}

func (e *unexecuted) GRPCStatus() *status.Status { return status.Convert(e.error) }
func (e *unexecuted) MayHaveRun() bool           { return false }
func (e *unexecuted) Unwrap() error              { return e.error }

// contextError is the error of a call whose context is done.
func contextError(ctx context.Context) error {
	return &localError{status.FromContextError(ctx.Err()).Code(), ctx.Err()}
}

// connectionError is the error of a call whose connection ended.
func connectionError(cause error) error {
	if errors.Is(cause, transports.ErrClosed) {
		return &localError{codes.Canceled, cause}
	}
	return &localError{codes.Unavailable, cause}
}

// statusOf returns what a client is told of a handler's error.
func statusOf(err error) *status.Status {
	s, ok := status.FromError(err)
	if !ok {
		return status.FromContextError(err)
	}
	if s.Code() == codes.OK {
		return status.New(codes.Unknown, err.Error())
	}
	return s
}

func tooLarge(size, limit int) error {
	return errorf(codes.ResourceExhausted,
		"a message of %d bytes exceeds the receiver's limit of %d; raise rpc.MaxMessageSize there, or use a stream", size, limit)
}

// badRequest is for the wrong number of requests. gRPC's stubs expect gRPC's code.
func badRequest(m *Method, format string, args ...any) error {
	if m.Request == nil {
		return errorf(codes.Internal, format, args...)
	}
	return errorf(codes.InvalidArgument, format, args...)
}

func noRequest(err error) error {
	if errors.Is(err, io.EOF) {
		return errorf(codes.InvalidArgument, "the call has no request")
	}
	return err
}
