package rpc_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// phrasebook implements kv.StoreServer, which verbatim-gen made from a schema.
type phrasebook struct{ kv.UnimplementedStoreServer }

func (phrasebook) Get(_ context.Context, req kv.KeyView) (*kv.Event, error) {
	if req.Key() != "greeting" {
		return nil, status.Errorf(codes.NotFound, "no value for %q", req.Key())
	}
	return &kv.Event{Value: []byte("hello")}, nil
}

func (phrasebook) Watch(_ context.Context, _ kv.KeyView, out *rpc.Sender[*kv.Event]) error {
	for _, value := range []string{"hello", "bonjour"} {
		if err := out.Send(&kv.Event{Value: []byte(value)}); err != nil {
			return err
		}
	}
	return nil
}

func openPhrasebook(opts ...rpc.ServerOption) (client *kv.StoreClient, stop func()) {
	conn, stop := dialPhrasebook(opts...)
	return kv.NewStoreClient(conn), stop
}

// dialPhrasebook starts a server and connects to it, as the package's example does.
func dialPhrasebook(opts ...rpc.ServerOption) (conn *rpc.Conn, stop func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := rpc.NewServer(opts...)
	kv.RegisterStoreServer(server, phrasebook{})
	go func() { _ = server.Serve(listener) }()
	conn = must(rpc.Dial(context.Background(), listener.Addr().String()))
	return conn, func() { _, _ = conn.Close(), server.Close() }
}

func Example() {
	ctx := context.Background()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := rpc.NewServer()
	kv.RegisterStoreServer(server, phrasebook{})
	go func() { _ = server.Serve(listener) }()

	conn, err := rpc.Dial(ctx, listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	client := kv.NewStoreClient(conn)

	event, err := client.Get(ctx, &kv.Key{Key: "greeting"})
	fmt.Println(string(event.Value()), err)
	_, err = client.Get(ctx, &kv.Key{Key: "farewell"})
	fmt.Println(status.Code(err))
	fmt.Println(server.Shutdown(ctx))
	// Output:
	// hello <nil>
	// NotFound
	// <nil>
}

func ExampleServerStreamCall() {
	client, stop := openPhrasebook()
	defer stop()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel() // this frees the stream, if it is not read to its end
	watch, err := client.Watch(ctx, &kv.Key{Key: "greeting"})
	for err == nil {
		var event kv.EventView
		event, err = watch.Recv()
		if err == nil {
			fmt.Println(string(event.Value()))
		}
	}
	if !errors.Is(err, io.EOF) {
		fmt.Println("failed:", err)
	}
	// Output:
	// hello
	// bonjour
}

func ExampleFuture() {
	conn, stop := dialPhrasebook()
	defer stop()

	// One goroutine starts all the calls, and only then waits for them.
	client := kv.NewStoreAsyncClient(conn)
	var calls []*rpc.Future[kv.EventView]
	for _, key := range []string{"greeting", "farewell"} {
		calls = append(calls, client.Get(context.Background(), &kv.Key{Key: key}))
	}
	for _, call := range calls {
		event, err := call.Wait()
		fmt.Printf("%q %v\n", event.Value(), status.Code(err))
	}
	// Output:
	// "hello" OK
	// "" NotFound
}

func ExampleNotExecuted() {
	client, stop := openPhrasebook(rpc.MaxMessageSize(1000))
	defer stop()

	for _, key := range []string{"farewell", strings.Repeat("long", 1000)} {
		_, err := client.Get(context.Background(), &kv.Key{Key: key})
		fmt.Println(status.Code(err), rpc.NotExecuted(err))
	}
	// Output:
	// NotFound false
	// ResourceExhausted true
}

// pooledStore answers from buffers that it reuses.
type pooledStore struct {
	kv.UnimplementedStoreServer
	free chan []byte
}

func (s pooledStore) Get(ctx context.Context, req kv.KeyView) (*kv.Event, error) {
	buffer := <-s.free
	rpc.AfterReply(ctx, func() { s.free <- buffer })
	return &kv.Event{Value: buffer[:copy(buffer, req.Key())]}, nil
}

func ExampleAfterReply() {
	store := pooledStore{free: make(chan []byte, 1)}
	store.free <- make([]byte, 1<<20)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := rpc.NewServer()
	defer server.Close()
	kv.RegisterStoreServer(server, store)
	go func() { _ = server.Serve(listener) }()

	ctx := context.Background()
	conn := must(rpc.Dial(ctx, listener.Addr().String()))
	defer conn.Close()
	for _, key := range []string{"first", "second"} {
		event, err := kv.NewStoreClient(conn).Get(ctx, &kv.Key{Key: key})
		fmt.Println(string(event.Value()), err)
	}
	// Output:
	// first <nil>
	// second <nil>
}

func ExampleTLS() {
	// A real program loads its certificates, as with tls.LoadX509KeyPair.
	authority := certs.New()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := rpc.NewServer(rpc.TLS(&tls.Config{Certificates: []tls.Certificate{authority.Issue("store.example")}}))
	defer server.Close()
	go func() { _ = server.Serve(listener) }()

	ctx, address := context.Background(), listener.Addr().String()
	conn := must(rpc.Dial(ctx, address, rpc.TLS(&tls.Config{RootCAs: authority.Pool, ServerName: "store.example"})))
	defer conn.Close()
	fmt.Println("sealed:", conn.Info().Sealed)

	_, err := rpc.Dial(ctx, address)
	fmt.Println("without TLS:", status.Code(err))
	// Output:
	// sealed: true
	// without TLS: Unavailable
}

func ExampleBorrow() {
	client, stop := openPhrasebook(rpc.BorrowRequests())
	defer stop()

	var lease rpc.Lease
	defer lease.Release()
	for range 2 {
		// Each reply is valid until the lease takes the next.
		event, err := client.Get(context.Background(), &kv.Key{Key: "greeting"}, rpc.Borrow(&lease))
		fmt.Println(string(event.Value()), err)
	}
	// Output:
	// hello <nil>
	// hello <nil>
}

func ExampleInterceptUnary() {
	client, stop := openPhrasebook(rpc.InterceptUnary(func(ctx context.Context, m *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		users := metadata.ValueFromIncomingContext(ctx, "user")
		if len(users) == 0 {
			return nil, status.Errorf(codes.Unauthenticated, "%s needs a user", m.Name)
		}
		if err := rpc.SetTrailer(ctx, metadata.Pairs("billed-to", users[0])); err != nil {
			return nil, err
		}
		return next(ctx, req)
	}))
	defer stop()

	ctx, key := context.Background(), &kv.Key{Key: "greeting"}
	_, err := client.Get(ctx, key)
	fmt.Println(err)

	var trailer metadata.MD
	_, err = client.Get(metadata.AppendToOutgoingContext(ctx, "user", "ada"), key, rpc.Trailer(&trailer))
	fmt.Println(trailer.Get("billed-to"), err)
	// Output:
	// rpc error: code = Unauthenticated desc = /kv.Store/Get needs a user
	// [ada] <nil>
}

func ExampleNewClient() {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	// The client connects at its first call, so no server need be serving yet.
	client := must(rpc.NewClient(listener.Addr().String()))
	defer client.Close()

	server := rpc.NewServer()
	defer server.Close()
	kv.RegisterStoreServer(server, phrasebook{})
	go func() { _ = server.Serve(listener) }()

	event, err := kv.NewStoreClient(client).Get(context.Background(), &kv.Key{Key: "greeting"}, rpc.WaitForReady())
	fmt.Println(string(event.Value()), err)
	// Output: hello <nil>
}

func ExampleDialGroup() {
	var targets []string
	for range 3 {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		server := rpc.NewServer()
		defer server.Close()
		kv.RegisterStoreServer(server, phrasebook{})
		go func() { _ = server.Serve(listener) }()
		targets = append(targets, listener.Addr().String())
	}
	ctx := context.Background()
	group := must(rpc.DialGroup(ctx, targets, rpc.GroupMode(mcast.FanOut)))
	defer group.Close()

	result, err := kv.NewStoreGroupClient(group).Get(ctx, &kv.Key{Key: "greeting"}, rpc.Quorum(2))
	fmt.Println(string(result.Reply().Value()), err)
	for i, member := range must(result.Wait(ctx)) { // this waits for the straggler too
		fmt.Println(i, member.Err)
	}
	// Output:
	// hello <nil>
	// 0 <nil>
	// 1 <nil>
	// 2 <nil>
}
