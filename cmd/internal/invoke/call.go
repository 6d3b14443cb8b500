package invoke

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/dynamic"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Options are the standard streams of a call, and how it treats strings.
type Options struct {
	In            io.Reader
	Out, Warnings io.Writer
	AllowNonUTF8  bool
}

// Call calls m and prints each reply as a line of JSON. Each of args is a request
// in JSON, or "-" for those in stdin. With none, a stream of requests comes from
// stdin, and a single request is empty. Waiting for stdin does not end with ctx.
func Call(ctx context.Context, conn rpc.Caller, m Method, args []string, opts Options) error {
	m.types.AllowNonUTF8 = opts.AllowNonUTF8
	if len(args) == 0 && m.ClientStreams {
		args = []string{"-"}
	} else if len(args) == 0 {
		args = []string{"{}"}
	}
	// A mistake in an argument must not leave a call half made.
	for _, err := range requests(m, args, nil) {
		if err != nil {
			return err
		}
	}
	printer := dynamic.Printer{AllowNonUTF8: opts.AllowNonUTF8, Warnings: opts.Warnings}
	show := func(reply serde.Table) error {
		if err := printer.Check(m.Reply, reply); err != nil {
			return fmt.Errorf("the server replied, but the reply cannot be printed: %w", err)
		}
		return printer.Print(opts.Out, m.Reply, reply)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var replies receiver
	if all := requests(m, args, opts.In); m.ClientStreams {
		stream, err := rpc.CallBidiStream[serde.Message, serde.Table](ctx, conn, m.Method)
		if err != nil {
			return err
		}
		// Nothing waits for this: it may be blocked on stdin when the call ends.
		go func() {
			if err := sendAll(stream, all); err != nil {
				cancel(inputError{err})
			}
		}()
		replies = stream
	} else {
		req, err := only(m, all)
		if err != nil {
			return err
		}
		if !m.ServerStreams {
			reply, err := rpc.Call[serde.Table](ctx, conn, m.Method, req)
			if err != nil {
				return err
			}
			return show(reply)
		}
		if replies, err = rpc.CallServerStream[serde.Table](ctx, conn, m.Method, req); err != nil {
			return err
		}
	}
	err := receiveAll(replies, show)
	if cause, ok := errors.AsType[inputError](context.Cause(ctx)); ok {
		return cause.error
	}
	return err
}

// An inputError is why the requests of a call were cut short.
type inputError struct{ error }

type receiver interface{ Recv() (serde.Table, error) }

func receiveAll(replies receiver, show func(serde.Table) error) error {
	for {
		reply, err := replies.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = show(reply)
		}
		if err != nil {
			return err
		}
	}
}

func sendAll(stream *rpc.BidiStreamCall[serde.Message, serde.Table], all iter.Seq2[serde.Message, error]) error {
	for req, err := range all {
		if err != nil {
			return err
		}
		if err := stream.Send(req); errors.Is(err, io.EOF) {
			return nil // Recv says how the call ended
		} else if err != nil {
			return err
		}
	}
	return stream.CloseSend()
}

// only returns the request of a method that takes just one.
func only(m Method, all iter.Seq2[serde.Message, error]) (serde.Message, error) {
	var found []serde.Message
	for req, err := range all {
		if err != nil {
			return nil, err
		}
		found = append(found, req)
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("%s takes one request, and was given %d", m.Name[1:], len(found))
	}
	return found[0], nil
}

// requests yields the messages of args in turn. A nil stdin has none.
func requests(m Method, args []string, stdin io.Reader) iter.Seq2[serde.Message, error] {
	return func(yield func(serde.Message, error) bool) {
		for i, arg := range args {
			if arg != "-" {
				req, err := m.types.FromJSON(m.Request, fmt.Sprint("request ", i+1), []byte(arg))
				if err != nil && !strings.ContainsAny(arg, "{[") {
					err = fmt.Errorf(`%w; write a request as '{"field": 1}', or send a file with - < FILE`, err)
				}
				if !yield(req, err) {
					return
				}
			} else if stdin != nil {
				for req, err := range m.types.Stream(m.Request, "stdin", stdin) {
					if !yield(req, err) {
						return
					}
				}
			}
		}
	}
}
