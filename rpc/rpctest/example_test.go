package rpctest_test

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
)

// counter is the service under test.
type counter struct {
	kv.UnimplementedStoreServer
	puts atomic.Uint64
}

func (c *counter) Put(context.Context, kv.PutRequestView) (*kv.PutReply, error) {
	return &kv.PutReply{Version: c.puts.Add(1)}, nil
}

func Example() {
	t := new(fakeT) // in a test, this is the *testing.T
	defer t.end()

	srv, service := rpctest.NewServer(t), new(counter)
	kv.RegisterStoreServer(srv, service)
	client := kv.NewStoreClient(srv.Dial("ud", rpc.Controller("dctcp", nil), rpc.Recovery("irn")))

	srv.SetFaults(rpctest.Faults{Loss: 0.05, Duplicate: 0.05, Reorder: 0.05})
	for range 100 {
		if _, err := client.Put(context.Background(), &kv.PutRequest{Value: make([]byte, 32<<10)}); err != nil {
			t.Fatalf("put: %v", err)
		}
	}
	fmt.Println("packets were lost:", srv.Counts().Lost > 0)
	fmt.Println("runs of the handler:", service.puts.Load())
	// Output:
	// packets were lost: true
	// runs of the handler: 100
}
