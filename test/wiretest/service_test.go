package wiretest

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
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

// A service shows in its replies what it understood of a request.
type service struct {
	testsvc.UnimplementedNotesServer
	testsvc.UnimplementedBlocksServer
	server *rpc.Server
	// cancelled has the error that ended a Chat.
	cancelled chan error
}

func serve(t *testing.T, l net.Listener, opts ...rpc.ServerOption) *service {
	s := &service{server: rpc.NewServer(opts...), cancelled: make(chan error, 1)}
	testsvc.RegisterNotesServer(s.server, s)
	testsvc.RegisterBlocksServer(s.server, s)
	go func() { _ = s.server.Serve(l) }() // a client sees a failure
	t.Cleanup(func() { _ = s.server.Close() })
	return s
}

func (s *service) Unary(ctx context.Context, req view) (*note, error) {
	reply := &note{Id: req.Id() + 1, Text: req.Text(), Data: req.Data()}
	switch req.Text() {
	case "fail":
		return nil, must(status.New(codes.NotFound, "no such note").WithDetails(&errdetails.ErrorInfo{Reason: "ABSENT"})).Err()
	case "drain":
		rpc.AfterReply(ctx, func() { go func() { _ = s.server.Shutdown(context.Background()) }() })
	case "metadata":
		deadline, _ := ctx.Deadline()
		reply.Text = time.Until(deadline).Round(time.Hour).String()
		return reply, errors.Join(
			rpc.SetHeader(ctx, metadata.MD{"h-bin": metadata.ValueFromIncomingContext(ctx, "said-bin")}),
			rpc.SetTrailer(ctx, metadata.Pairs("goodbye", "")))
	}
	return reply, nil
}

func (*service) Download(_ context.Context, req view, out *rpc.Sender[*note]) error {
	return errors.Join(out.Send(&note{Id: req.Id() + 1}), out.Send(&note{Id: req.Id() + 2}))
}

// Chat answers each request with the size of its data.
func (s *service) Chat(_ context.Context, in *rpc.Receiver[view], out *rpc.Sender[*note]) error {
	for {
		req, err := in.Recv()
		if err == nil {
			err = out.Send(&note{Id: uint64(len(req.Data()))})
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			s.cancelled <- err
			return err
		}
	}
}

func (*service) Swap(_ context.Context, req testsvc.BlockView) (*testsvc.Block, error) {
	return &testsvc.Block{Before: req.After(), Data: req.Data(), After: req.Before()}, nil
}
