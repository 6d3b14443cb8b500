package mcast_test

import (
	"context"
	"fmt"
	"net"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

type replica struct{ kv.UnimplementedStoreServer }

func (replica) Put(context.Context, kv.PutRequestView) (*kv.PutReply, error) {
	return &kv.PutReply{Version: 1}, nil
}

// A program can run the switch itself, in place of "verbatim switch".
func ExampleListenSwitch() {
	relay, err := mcast.ListenSwitch("127.0.0.1:0", mcast.SwitchConfig{})
	if err != nil {
		panic(err)
	}
	defer relay.Close()

	var targets []string
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			panic(err)
		}
		server := rpc.NewServer()
		defer server.Close()
		kv.RegisterStoreServer(server, replica{})
		go func() { _ = server.Serve(listener) }()
		// An RDMA device could reach the switch only on port 4791.
		targets = append(targets, "rc://"+listener.Addr().String()+"?device=soft")
	}

	ctx := context.Background()
	group, err := rpc.DialGroup(ctx, targets, rpc.Switch(relay.Addr().String()), rpc.GroupMode(mcast.Switched))
	if err != nil {
		panic(err)
	}
	defer group.Close()
	fmt.Println("mode:", group.Status().Mode)
	result, err := kv.NewStoreGroupClient(group).Put(ctx, &kv.PutRequest{Key: "a"}, rpc.Quorum(2))
	fmt.Println(result.Reply(), err)
	// Output:
	// mode: switch
	// {"version":1} <nil>
}
