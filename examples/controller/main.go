// Controller shows a congestion controller that is written outside the
// framework, in aimd.go. It registers it, uploads through it to a server of its
// own on loopback, and prints the connection's statistics.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
)

const uploadSize = 1 << 20

// The server's program must do this too, since it paces the replies.
func init() {
	cc.Register(cc.Algorithm{Name: "aimd", Needs: cc.SignalRTT, New: newAIMD})
}

func main() {
	maxRTT := flag.String("max-rtt", "10ms", "halve the window when a round trip exceeds this `duration`")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *maxRTT, 32); err != nil {
		fmt.Fprintln(os.Stderr, "controller:", err)
		os.Exit(1)
	}
}

// sink accepts puts and keeps nothing.
type sink struct{ kv.UnimplementedStoreServer }

func (sink) Put(context.Context, kv.PutRequestView) (*kv.PutReply, error) { return &kv.PutReply{}, nil }

func run(ctx context.Context, out io.Writer, maxRTT string, uploads int) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	kv.RegisterStoreServer(server, sink{})
	go func() { _ = server.Serve(listener) }() // if it fails, so does Dial
	defer server.Close()

	target := fmt.Sprintf("rc://%s?device=soft&recovery=irn&cc=aimd&cc.max_rtt=%s", listener.Addr(), url.QueryEscape(maxRTT))
	conn, err := rpc.Dial(ctx, target)
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Fprintln(out, "transport:", conn.Info())

	client, request := kv.NewStoreClient(conn), &kv.PutRequest{Key: "blob", Value: make([]byte, uploadSize)}
	for range uploads {
		if _, err := client.Put(ctx, request); err != nil {
			return err
		}
	}
	stats := conn.Stats()
	fmt.Fprintf(out, "window: %d bytes\n", stats.Window)
	fmt.Fprintf(out, "round trip: %v, at least %v\n", stats.RTT, stats.MinRTT)
	fmt.Fprintf(out, "packets: %d, of which %d resent\n", stats.Packets, stats.Retransmissions)
	return nil
}
