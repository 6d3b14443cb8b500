package interop_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/interop"
	stock "github.com/verbatim-rpc/verbatim/interop/testdata/testsvc"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

type (
	note = testsvc.Note
	view = testsvc.NoteView
)

var blob = bytes.Repeat([]byte("0123456789"), 10_000)

// Both services echo. Download sends as many replies as the id says, Upload joins
// the data, and the id 0 fails Unary.

type ownNotes struct{}

func (ownNotes) Unary(ctx context.Context, req view) (*note, error) {
	err := errors.Join(rpc.SetHeader(ctx, metadata.MD{"h": metadata.ValueFromIncomingContext(ctx, "k")}), rpc.SetTrailer(ctx, metadata.Pairs("t", "2")))
	if req.Id() == 0 {
		err = status.Error(codes.NotFound, "no id")
	}
	return &note{Id: req.Id(), Data: req.Data()}, err
}

func (ownNotes) Download(_ context.Context, req view, out *rpc.Sender[*note]) (err error) {
	for range req.Id() {
		data := bytes.Clone(req.Data())
		err = errors.Join(err, out.Send(&note{Data: data}))
		clear(data) // it is ours again
	}
	return err
}

func (ownNotes) Upload(_ context.Context, in *rpc.Receiver[view]) (*note, error) {
	sum := new(note)
	return sum, each(in.Recv, func(req view) error { sum.Data = append(sum.Data, req.Data()...); return nil })
}

func (ownNotes) Chat(_ context.Context, in *rpc.Receiver[view], out *rpc.Sender[*note]) error {
	return each(in.Recv, func(req view) error { return out.Send(req.Forward()) })
}

type stockNotes struct{ stock.UnimplementedNotesServer }

func stockNote(id uint64, data []byte) *flatbuffers.Builder {
	b := flatbuffers.NewBuilder(0)
	vector := b.CreateByteVector(data)
	stock.NoteStart(b)
	stock.NoteAddId(b, id)
	stock.NoteAddData(b, vector)
	b.Finish(stock.NoteEnd(b))
	return b
}

func (stockNotes) Unary(ctx context.Context, req *stock.Note) (*flatbuffers.Builder, error) {
	err := errors.Join(grpc.SetHeader(ctx, metadata.MD{"h": metadata.ValueFromIncomingContext(ctx, "k")}), grpc.SetTrailer(ctx, metadata.Pairs("t", "2")))
	if req.Id() == 0 {
		err = status.Error(codes.NotFound, "no id")
	}
	return stockNote(req.Id(), req.DataBytes()), err
}

func (stockNotes) Download(req *stock.Note, s stock.Notes_DownloadServer) (err error) {
	for range req.Id() {
		err = errors.Join(err, s.Send(stockNote(0, req.DataBytes())))
	}
	return err
}

func (stockNotes) Upload(s stock.Notes_UploadServer) error {
	var sum []byte
	err := each(s.Recv, func(req *stock.Note) error { sum = append(sum, req.DataBytes()...); return nil })
	return errors.Join(err, s.SendAndClose(stockNote(0, sum)))
}

func (stockNotes) Chat(s stock.Notes_ChatServer) error {
	return each(s.Recv, func(req *stock.Note) error { return s.Send(stockNote(req.Id(), req.DataBytes())) })
}

func wantBlobs(t *testing.T, kind string, got []byte, n int) {
	t.Helper()
	if !bytes.Equal(got, bytes.Repeat(blob, n)) {
		t.Errorf("%s: got %d bytes that are not the %d sent", kind, len(got), n*len(blob))
	}
}

func wantMetadata(t *testing.T, header, trailer metadata.MD) {
	t.Helper()
	if got := fmt.Sprint(header["h"], trailer["t"]); got != "[1] [2]" {
		t.Errorf("the header and the trailer have %s", got)
	}
}

func callAsStock(t *testing.T, cc grpc.ClientConnInterface) {
	c, ctx := stock.NewNotesClient(cc), metadata.AppendToOutgoingContext(bounded(t), "k", "1")
	var header, trailer metadata.MD
	wantBlobs(t, "unary", must(c.Unary(ctx, stockNote(1, blob), grpc.Header(&header), grpc.Trailer(&trailer))).DataBytes(), 1)
	wantMetadata(t, header, trailer)
	_, err := c.Unary(ctx, stockNote(0, nil))
	wantCode(t, err, codes.NotFound, "no id")

	var got []byte
	gather := func(reply *stock.Note) error { got = append(got, reply.DataBytes()...); return nil }
	check(t, each(must(c.Download(ctx, stockNote(3, blob))).Recv, gather))
	wantBlobs(t, "download", got, 3)
	upload := must(c.Upload(ctx))
	check(t, errors.Join(upload.Send(stockNote(0, blob)), upload.Send(stockNote(0, blob))))
	wantBlobs(t, "upload", must(upload.CloseAndRecv()).DataBytes(), 2)
	chat := must(c.Chat(ctx))
	check(t, errors.Join(chat.Send(stockNote(0, blob)), chat.CloseSend(), each(chat.Recv, gather)))
	wantBlobs(t, "chat", got, 4)
}

func callAsOwn(t *testing.T, caller rpc.Caller) {
	c, ctx := testsvc.NewNotesClient(caller), metadata.AppendToOutgoingContext(bounded(t), "k", "1")
	var header, trailer metadata.MD
	wantBlobs(t, "unary", must(c.Unary(ctx, &note{Id: 1, Data: blob}, rpc.Header(&header), rpc.Trailer(&trailer))).Data(), 1)
	wantMetadata(t, header, trailer)
	_, err := c.Unary(ctx, nil)
	wantCode(t, err, codes.NotFound, "no id")

	var got []byte
	gather := func(reply view) error { got = append(got, reply.Data()...); return nil }
	check(t, each(must(c.Download(ctx, &note{Id: 3, Data: blob})).Recv, gather))
	wantBlobs(t, "download", got, 3)
	upload := must(c.Upload(ctx))
	for range 2 {
		data := bytes.Clone(blob)
		check(t, upload.Send(&note{Data: data}))
		clear(data) // it is ours again
	}
	wantBlobs(t, "upload", must(upload.CloseAndRecv()).Data(), 2)
	chat := must(c.Chat(ctx))
	check(t, errors.Join(chat.Send(&note{Data: blob}), chat.CloseSend(), each(chat.Recv, gather)))
	wantBlobs(t, "chat", got, 4)
}

var stockCodec = grpc.WithDefaultCallOptions(grpc.ForceCodec(flatbuffers.FlatbuffersCodec{}))

func TestStockClientCallsAVerbatimService(t *testing.T) {
	srv := rpctest.NewServer(t)
	testsvc.RegisterNotesServer(srv, ownNotes{})
	t.Run("http2", func(t *testing.T) { callAsStock(t, overHTTP2(t, interop.NewGRPCServer(srv.Server), stockCodec)) })
	overTransports(t, func(t *testing.T, transport string) { callAsStock(t, interop.ClientConn(srv.Dial(transport))) })
}

func TestVerbatimClientCallsAStockService(t *testing.T) {
	t.Run("http2", func(t *testing.T) {
		server := grpc.NewServer(grpc.ForceServerCodec(flatbuffers.FlatbuffersCodec{}))
		stock.RegisterNotesServer(server, stockNotes{})
		callAsOwn(t, interop.Caller(overHTTP2(t, server)))
	})
	srv := rpctest.NewServer(t)
	stock.RegisterNotesServer(interop.Registrar(srv), stockNotes{})
	overTransports(t, func(t *testing.T, transport string) {
		callAsOwn(t, srv.Dial(transport))
		callAsStock(t, interop.ClientConn(srv.Dial(transport)))
	})
}

type stockBlocks struct {
	stock.UnimplementedBlocksServer
}

func (stockBlocks) Swap(_ context.Context, req *stock.Block) (*flatbuffers.Builder, error) {
	b := flatbuffers.NewBuilder(0)
	data := b.CreateByteVector(req.DataBytes())
	stock.BlockStart(b)
	stock.BlockAddData(b, data)
	b.Finish(stock.BlockEnd(b))
	return b, nil
}

// flatc's code needs a message in one piece, and sends it so.
func TestPayloadsWithAStockHandler(t *testing.T) {
	srv := rpctest.NewServer(t)
	stock.RegisterBlocksServer(interop.Registrar(srv), stockBlocks{})
	overTransports(t, func(t *testing.T, transport string) {
		own := make([]byte, 2*len(blob))
		reply := must(testsvc.NewBlocksClient(srv.Dial(transport)).Swap(bounded(t), &testsvc.Block{Data: blob}, rpc.Into(own)))
		if !bytes.Equal(own[:len(blob)], blob) || len(reply.Data()) != len(blob) || &reply.Data()[0] != &own[0] {
			t.Errorf("a payload of %d bytes came back as %d, or elsewhere", len(blob), len(reply.Data()))
		}
	})
}
