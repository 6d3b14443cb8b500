package tcp_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A program chooses this transport by its scheme. A server takes all of them.
func Example() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := rpc.NewServer()
	go func() { _ = server.Serve(listener) }()

	conn, err := rpc.Dial(context.Background(), "tcp://"+listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	defer conn.Close()
	fmt.Println(conn.Info().Transport)
	// Output: tcp
}
