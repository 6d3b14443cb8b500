//go:build linux

package soak

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// An exchange sends and checks the messages of one call.
type exchange struct {
	*plan
	caller             *caller
	notes              *testsvc.NotesClient
	options            []rpc.CallOption
	allocates, borrows bool
}

// lend passes the i-th request to send, and spoils its memory as soon as that returns.
func (e *exchange) lend(i int, send func(*note) error) error {
	data := e.request(i)
	if e.allocates && len(data) > 0 && len(data) <= largestAllocated {
		buffer := rpc.Alloc(len(data))
		defer buffer.Release()
		copy(buffer.Bytes(), data)
		data = buffer.Bytes()
		e.board.count("requests from rpc.Alloc")
	} else {
		data = bytes.Clone(data)
		defer clear(data)
	}
	return send(&note{Id: uint64(e.id), Data: data})
}

func (e *exchange) accept(i int, id callID, data []byte) {
	if id != e.id {
		failf("%v got a reply to call %d", e.plan, id)
	}
	e.check("a reply", data, e.reply(i))
	if e.borrows {
		e.board.count("borrowed replies")
	} else {
		e.caller.recheck = func() { e.check("a reply that was kept", data, e.reply(i)) }
	}
}

func (e *exchange) acceptOnly(reply view, err error) error {
	if err == nil {
		e.accept(0, callID(reply.Id()), reply.Data())
	}
	return err
}

func (e *exchange) acceptAll(recv func() (view, error)) error {
	for i := 0; ; i++ {
		reply, err := recv()
		switch {
		case err == io.EOF: //nolint:errorlint // a lost connection may wrap it
			if i != e.length {
				failf("%v ended cleanly after %d replies", e.plan, i)
			}
			return nil
		case err != nil:
			return err
		}
		e.accept(i, callID(reply.Id()), reply.Data())
	}
}

// sendAll stops early if the call has ended, and receiving then says how.
func (e *exchange) sendAll(send func(testsvc.NoteOrView) error) {
	for i := range e.length {
		if err := e.lend(i, func(req *note) error { return send(req) }); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			failf("%v: Send: %v", e.plan, err)
		}
	}
}

func (e *exchange) unary(ctx context.Context) error {
	var reply view
	err := e.lend(0, func(req *note) (err error) {
		reply, err = e.notes.Unary(ctx, req, e.options...)
		return err
	})
	return e.acceptOnly(reply, err)
}

func (e *exchange) future(ctx context.Context, notes *testsvc.NotesAsyncClient) error {
	var f *rpc.Future[view]
	check(e.lend(0, func(req *note) error {
		f = notes.Unary(ctx, req, e.options...)
		return nil
	}))
	if e.caller.random.IntN(2) == 0 {
		<-f.Done()
	}
	e.board.count("calls as futures")
	return e.acceptOnly(f.Wait())
}

func (e *exchange) swap(ctx context.Context, blocks *testsvc.BlocksClient) error {
	var into []byte
	if size := len(e.reply(0)); !e.borrows && size > 0 && e.caller.random.IntN(2) == 0 {
		into = make([]byte, size+e.caller.random.IntN(2*kib))
		e.options = append(e.options, rpc.Into(into))
		defer func() {
			clear(into)
			e.caller.recheck = func() {
				if bytes.Count(into, []byte{0}) != len(into) {
					failf("%v wrote to the buffer of rpc.Into after it had returned", e.plan)
				}
			}
		}()
	}
	var reply testsvc.BlockView
	if err := e.lend(0, func(req *note) (err error) {
		reply, err = blocks.Swap(ctx, &testsvc.Block{Before: e.id.String(), Data: req.Data, After: e.id.String()}, e.options...)
		return err
	}); err != nil {
		return err
	}
	e.accept(0, parseID(reply.After()), reply.Data())
	if reply.Before() != reply.After() {
		failf("%v: the field before the payload is %q", e.plan, reply.Before())
	}
	if into != nil {
		if &reply.Data()[0] != &into[0] {
			failf("%v: the payload is not in the buffer of rpc.Into", e.plan)
		}
		e.board.count("replies into the caller's buffer")
	}
	return nil
}

func (e *exchange) download(ctx context.Context) error {
	var stream *rpc.ServerStreamCall[view]
	if err := e.lend(0, func(req *note) (err error) {
		stream, err = e.notes.Download(ctx, req, e.options...)
		return err
	}); err != nil {
		return err
	}
	return e.acceptAll(stream.Recv)
}

func (e *exchange) upload(ctx context.Context) error {
	stream, err := e.notes.Upload(ctx, e.options...)
	if err != nil {
		return err
	}
	e.sendAll(stream.Send)
	return e.acceptOnly(stream.CloseAndRecv())
}

func (e *exchange) chat(ctx context.Context) error {
	stream, err := e.notes.Chat(ctx, e.options...)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		e.sendAll(stream.Send)
		check(stream.CloseSend())
	})
	return e.acceptAll(stream.Recv)
}
