// Kvstore is a key-value store and its client.
//
// With no arguments it runs both, and shows puts, gets and a watch on each transport.
// To run them apart:
//
//	kvstore -serve :7000
//	kvstore -target host:7000
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
)

type options struct {
	serve, target, device string
	size                  int
}

func main() {
	var o options
	flag.StringVar(&o.serve, "serve", "", "run only the server, on this `address`")
	flag.StringVar(&o.target, "target", "", "run only the client, against this `target`")
	flag.StringVar(&o.device, "device", "", "use this `device`, such as soft or rxe0, instead of the best one")
	flag.IntVar(&o.size, "size", 4<<20, "size of the large value, in `bytes`")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "kvstore: unexpected argument %q; give an address with -target or -serve\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvstore:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, o options) error {
	if o.size < 0 {
		return errors.New("-size cannot be negative")
	}
	if o.serve != "" && o.target != "" {
		return errors.New("-serve and -target exclude each other; give neither to run both ends")
	}
	if o.target != "" {
		return demonstrate(ctx, out, o)
	}
	address := o.serve
	if address == "" {
		address = "127.0.0.1:0"
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := rpc.NewServer(rpc.Device(o.device))
	kv.RegisterStoreServer(server, newStore())
	reflection.Register(server) // for "verbatim call"
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	fmt.Fprintln(out, "serving on", listener.Addr())

	if o.serve == "" {
		err = demonstrateEach(ctx, out, o, listener.Addr().String())
	} else {
		select {
		case <-ctx.Done():
		case err := <-served:
			return err
		}
	}
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace))
}

// demonstrateEach runs the client on each transport, or else on the device that was named.
func demonstrateEach(ctx context.Context, out io.Writer, o options, address string) error {
	targets := []string{address}
	if o.device == "" {
		// Without a scheme, two processes on one Linux machine use shared memory.
		targets = append(targets, "rc://"+address+"?device=soft", "ud://"+address+"?device=soft", "tcp://"+address)
	}
	for _, o.target = range targets {
		fmt.Fprintln(out)
		if err := demonstrate(ctx, out, o); err != nil {
			return err
		}
	}
	return nil
}

func demonstrate(ctx context.Context, out io.Writer, o options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // this ends the watch
	conn, err := rpc.Dial(ctx, o.target, rpc.Device(o.device))
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Fprintln(out, "transport:", conn.Info())
	client := kv.NewStoreClient(conn)

	// The key is new to a server that has seen other clients.
	key := fmt.Sprintf("greeting-%04x", rand.N(1<<16))
	watch, err := client.Watch(ctx, &kv.Key{Key: key})
	if err != nil {
		return err
	}
	for _, value := range []string{"hello", "bonjour", "hallo"} {
		put, err := client.Put(ctx, &kv.PutRequest{Key: key, Value: []byte(value)})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "put   %s = %q, version %d\n", key, value, put.Version())
		event, err := watch.Recv()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "watch %s = %q, version %d\n", event.Key(), event.Value(), event.Version())
	}

	blob := make([]byte, o.size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(blob) // it never fails
	if _, err := client.Put(ctx, &kv.PutRequest{Key: "blob", Value: blob}); err != nil {
		return err
	}
	got, err := client.Get(ctx, &kv.Key{Key: "blob"})
	if err != nil {
		return err
	}
	if !bytes.Equal(got.Value(), blob) {
		return errors.New("the large value came back changed")
	}
	fmt.Fprintf(out, "get   blob = %d bytes, intact, version %d\n", len(got.Value()), got.Version())

	_, err = client.Get(ctx, &kv.Key{Key: "missing"})
	if status.Code(err) != codes.NotFound {
		return errors.Join(errors.New("a missing key did not give NotFound"), err)
	}
	fmt.Fprintf(out, "get   missing: %v\n", status.Code(err))
	return nil
}
