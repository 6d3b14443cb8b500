//go:build linux

package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

type (
	note = testsvc.Note
	view = testsvc.NoteView
)

// handlers carry out the plans of the calls that reach one server.
type handlers struct {
	*world
	server int
}

// begin fails if a call must not run.
func (h handlers) begin(id callID, k kind) *plan {
	p, forbidden := h.plan(id), (started | disowned).anywhere()
	if id.class() == toGroup {
		forbidden = (started | disowned).at(h.server)
	}
	if before, _ := h.board.mark(id, started.at(h.server)); before&forbidden != 0 {
		failf("%v has run before, or was said not to have run: its marks are %09b", p, before)
	}
	if p.kind != k {
		failf("%v reached the handler of %s", p, k)
	}
	return p
}

// beginStream is begin for a call that may have no request.
func (h handlers) beginStream(ctx context.Context, k kind) *plan {
	return h.begin(parseID(metadata.ValueFromIncomingContext(ctx, idKey)[0]), k)
}

const idKey = "call"

func (id callID) String() string { return strconv.FormatUint(uint64(id), 10) }
func parseID(text string) callID { return callID(must(strconv.ParseUint(text, 10, 64))) }

// take checks a request.
func (p *plan) take(ctx context.Context, i int, data []byte) {
	p.check("a request", data, p.request(i))
	if p.manner == retaining {
		release := rpc.Retain(ctx)
		time.AfterFunc(p.effort, func() {
			p.check("a retained request", data, p.request(i))
			p.board.count("requests retained")
			release()
		})
	}
}

// work returns the handler's error.
func (p *plan) work() error {
	switch p.manner {
	case sleeping:
		time.Sleep(p.effort)
		p.board.count("handlers that slept")
	case computing:
		for began := time.Now(); time.Since(began) < p.effort; {
			continue
		}
		p.board.count("handlers that computed")
	case failing:
		return p.failure()
	}
	return nil
}

func (p *plan) failure() error { return status.Error(codes.Aborted, p.id.String()) }

// answer returns the data of a handler's only reply.
func (p *plan) answer(ctx context.Context, request []byte) []byte {
	switch p.manner {
	case echoing:
		return request
	case recycling:
		data := bytes.Clone(p.reply(0))
		rpc.AfterReply(ctx, func() { clear(data) })
		return data
	}
	return p.reply(0)
}

// send streams a reply.
func (p *plan) send(out *rpc.Sender[*note], i int, request []byte) error {
	data := p.reply(i)
	switch p.manner {
	case echoing:
		data = request
	case recycling:
		data = bytes.Clone(data)
		defer clear(data)
	}
	return out.Send(&note{Id: uint64(p.id), Data: data})
}

// takeAll checks a stream of requests, and calls then after each.
func (p *plan) takeAll(ctx context.Context, in *rpc.Receiver[view], then func(i int, request []byte) error) error {
	for i := 0; ; i++ {
		req, err := in.Recv()
		switch {
		case errors.Is(err, io.EOF) && i != p.length:
			failf("%v ended cleanly after %d requests", p, i)
		case errors.Is(err, io.EOF):
			return p.work()
		case err != nil:
			return err
		}
		p.take(ctx, i, req.Data())
		if err := then(i, req.Data()); err != nil {
			return err
		}
	}
}

func (h handlers) Unary(ctx context.Context, req view) (*note, error) {
	p := h.begin(callID(req.Id()), unary)
	if p.id.class() == toGroup {
		h.checkOrder(ctx, p, req.Text())
		defer h.board.mark(p.id, returned.at(h.server))
	}
	p.take(ctx, 0, req.Data())
	return &note{Id: req.Id(), Data: p.answer(ctx, req.Data())}, p.work()
}

// checkOrder fails unless a group's call is the first of its epoch, or the one
// before it has run here to its end.
func (h handlers) checkOrder(ctx context.Context, p *plan, place string) {
	var number uint64
	var previous callID
	must(fmt.Sscan(place, &number, &previous))
	info, _ := rpc.InfoOf(ctx)
	if member := info.Conn.Group; number != rpc.CallNumber(ctx) || number < member.First || number > member.First && h.board.lacks(previous, returned.at(h.server)) {
		failf("%v is number %d of its group, and out of order in %+v", p, number, *member)
	}
}

func (h handlers) Swap(ctx context.Context, req testsvc.BlockView) (*testsvc.Block, error) {
	p := h.begin(parseID(req.Before()), swap)
	p.take(ctx, 0, req.Data())
	return &testsvc.Block{Before: req.After(), Data: p.answer(ctx, req.Data()), After: req.Before()}, p.work()
}

func (h handlers) Download(ctx context.Context, req view, out *rpc.Sender[*note]) error {
	p := h.begin(callID(req.Id()), download)
	p.take(ctx, 0, req.Data())
	for i := range p.length {
		if err := p.send(out, i, nil); err != nil {
			return err
		}
	}
	return p.work()
}

func (h handlers) Upload(ctx context.Context, in *rpc.Receiver[view]) (*note, error) {
	p := h.beginStream(ctx, upload)
	if err := p.takeAll(ctx, in, func(int, []byte) error { return nil }); err != nil {
		return nil, err
	}
	return &note{Id: uint64(p.id), Data: p.answer(ctx, nil)}, nil
}

func (h handlers) Chat(ctx context.Context, in *rpc.Receiver[view], out *rpc.Sender[*note]) error {
	p := h.beginStream(ctx, chat)
	return p.takeAll(ctx, in, func(i int, request []byte) error { return p.send(out, i, request) })
}
