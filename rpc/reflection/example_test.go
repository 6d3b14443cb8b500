package reflection_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"strings"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
)

func ExampleRegister() {
	server := rpc.NewServer()
	defer server.Close()
	kv.RegisterStoreServer(server, kv.UnimplementedStoreServer{})
	reflection.Register(server)
	for _, m := range server.Methods() {
		fmt.Println(m.Name)
	}
	// Output:
	// /kv.Store/Get
	// /kv.Store/Put
	// /kv.Store/Watch
	// /verbatim.reflection.v1.Reflection/List
}

func ExampleSchemas() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	server := rpc.NewServer()
	defer server.Close()
	kv.RegisterStoreServer(server, kv.UnimplementedStoreServer{})
	reflection.Register(server)
	go func() { _ = server.Serve(listener) }()

	ctx := context.Background()
	conn, err := rpc.Dial(ctx, listener.Addr().String())
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	schemas, err := reflection.Schemas(ctx, conn)
	if err != nil {
		panic(err)
	}
	_, service, _ := strings.Cut(maps.Collect(schemas)["kv.Store"], "rpc_service ")
	fmt.Print(service)
	// Output:
	// Store {
	//   Get(kv.Key): kv.Event;
	//   Put(kv.PutRequest): kv.PutReply;
	//   Watch(kv.Key): kv.Event (streaming: "server");
	// }
}
