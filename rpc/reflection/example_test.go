package reflection_test

import (
	"fmt"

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
