// Transport shows a transport that is written outside the framework, over a Unix socket. It
// starts a server of its own on loopback, and calls it. docs/transports.md explains the parts.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// mirror answers each key with itself.
type mirror struct{ kv.UnimplementedStoreServer }

func (mirror) Get(_ context.Context, key kv.KeyView) (*kv.Event, error) {
	return &kv.Event{Value: []byte(key.Key())}, nil
}

func run(ctx context.Context, out io.Writer) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	withUnix := rpc.Transports(unixTransport{})
	server := rpc.NewServer(withUnix)
	kv.RegisterStoreServer(server, mirror{})
	go func() { _ = server.Serve(listener) }() // if it fails, so does Dial
	defer server.Close()

	conn, err := rpc.Dial(ctx, "unix://"+listener.Addr().String(), withUnix)
	if err != nil {
		return err
	}
	defer conn.Close()
	reply, err := kv.NewStoreClient(conn).Get(ctx, &kv.Key{Key: "hello"})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s over %v\n", reply.Value(), conn.Info())
	return err
}
