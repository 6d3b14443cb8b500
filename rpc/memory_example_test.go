package rpc_test

import (
	"context"
	"fmt"
	"net"

	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// serveAndDial connects to server over loopback.
func serveAndDial(server *rpc.Server) (conn *rpc.Conn, stop func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	conn = must(rpc.Dial(context.Background(), listener.Addr().String()))
	return conn, func() { _, _ = conn.Close(), server.Close() }
}

// A blockWriter writes to the region whose handle is in its request.
type blockWriter struct {
	testsvc.UnimplementedNotesServer
}

func (blockWriter) Unary(ctx context.Context, req testsvc.NoteView) (*testsvc.Note, error) {
	return &testsvc.Note{}, rpc.RemoteOf(ctx).Write(ctx, req.Id(), rpc.Range{Offset: 4096, Data: []byte("block")})
}

// Either end may expose memory. Here the client does, and the server's handler writes to it.
func ExampleRemote_Expose() {
	server := rpc.NewServer()
	testsvc.RegisterNotesServer(server, blockWriter{})
	conn, stop := serveAndDial(server)
	defer stop()
	ctx, client := context.Background(), testsvc.NewNotesClient(conn)

	arena := must(rpc.NewArena(1 << 20))
	defer arena.Close()
	region := must(conn.Remote().Expose(arena.Bytes(), rpc.Writable))
	_, err := client.Unary(ctx, &testsvc.Note{Id: region.Handle()})
	fmt.Println(string(arena.Bytes()[4096:][:5]), err)

	region.Revoke()
	_, err = client.Unary(ctx, &testsvc.Note{Id: region.Handle()})
	fmt.Println(status.Code(err))
	// Output:
	// block <nil>
	// NotFound
}

// A tensor is a Placer that has room for one payload.
type tensor []float32

func (t tensor) Place(p rpc.Payload) []byte {
	fmt.Printf("placing %d bytes of %s\n", p.Size, p.Field)
	return serde.AsBytes(t)
}

func (tensor) Discard([]byte) {}

func ExamplePlace() {
	server := rpc.NewServer()
	testsvc.RegisterLayersServer(server, layers{func(layerView) error { return nil }}) // it echoes
	conn, stop := serveAndDial(server)
	defer stop()

	mine := make(tensor, 3)
	_, err := testsvc.NewLayersClient(conn).Swap(context.Background(), &testsvc.Layer{Keys: []float32{1, 2, 3}}, rpc.Place(mine))
	fmt.Println(mine, err)
	// Output:
	// placing 12 bytes of keys
	// [1 2 3] <nil>
}
