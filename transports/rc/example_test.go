package rc_test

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

	conn, err := rpc.Dial(context.Background(), "rc://"+listener.Addr().String()+"?device=soft&cc=dcqcn&recovery=gbn")
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	defer conn.Close()
	info := conn.Info()
	fmt.Println(info.Transport, info.Device, info.Controller, info.Recovery)
	// Output: rc soft dcqcn gbn
}
