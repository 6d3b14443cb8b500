package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A numberingStore gives each write the number of its group call as its version.
type numberingStore struct{ kv.UnimplementedStoreServer }

func (numberingStore) Put(ctx context.Context, _ kv.PutRequestView) (*kv.PutReply, error) {
	return &kv.PutReply{Version: rpc.CallNumber(ctx)}, nil
}

// serveMembers starts n servers, and returns their targets and what stops them.
func serveMembers(n int) (targets []string, stop func()) {
	var servers []*rpc.Server
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			panic(err)
		}
		server := rpc.NewServer()
		kv.RegisterStoreServer(server, numberingStore{})
		go func() { _ = server.Serve(listener) }()
		servers, targets = append(servers, server), append(targets, listener.Addr().String())
	}
	return targets, func() {
		for _, server := range servers {
			_ = server.Close()
		}
	}
}

// A call runs on every member, and returns when its quorum has replied.
func ExampleGroupResult_Wait() {
	targets, stop := serveMembers(3)
	defer stop()
	ctx := context.Background()
	g, err := rpc.DialGroup(ctx, targets)
	if err != nil {
		panic(err)
	}
	defer g.Close()

	result, err := kv.NewStoreGroupClient(g).Put(ctx, &kv.PutRequest{Key: "a"}, rpc.Quorum(2))
	fmt.Println(result.Reply(), err)
	members, err := result.Wait(ctx) // for the third too
	fmt.Println(len(members), err)
	// Output:
	// {"version":1} <nil>
	// 3 <nil>
}

// Calls that are started without waiting run in that order.
func ExampleGroupFuture() {
	targets, stop := serveMembers(3)
	defer stop()
	ctx := context.Background()
	g, err := rpc.DialGroup(ctx, targets)
	if err != nil {
		panic(err)
	}
	defer g.Close()

	client := kv.NewStoreAsyncGroupClient(g)
	first := client.Put(ctx, &kv.PutRequest{Key: "a"}, rpc.Quorum(2))
	second := client.Put(ctx, &kv.PutRequest{Key: "b"}, rpc.Quorum(2))
	fmt.Println(first.Number(), second.Number())
	result, err := second.Wait()
	fmt.Println(result.Reply(), err)
	// Output:
	// 1 2
	// {"version":2} <nil>
}

// A newer writer of a name goes on where the older one stopped, and fences it.
func ExampleGroupName() {
	targets, stop := serveMembers(3)
	defer stop()
	ctx := context.Background()
	var writers []*kv.StoreGroupClient
	for range 2 {
		g, err := rpc.DialGroup(ctx, targets, rpc.GroupName("orders"))
		if err != nil {
			panic(err)
		}
		defer g.Close()
		writer := kv.NewStoreGroupClient(g)
		result, err := writer.Put(ctx, &kv.PutRequest{Key: "a"}, rpc.Quorum(2))
		fmt.Println("term", g.Status().Term, "call", result.Number(), err)
		writers = append(writers, writer)
		_, _ = result.Wait(ctx) // so that no member is behind
	}
	_, err := writers[0].Put(ctx, &kv.PutRequest{Key: "a"}, rpc.Quorum(2))
	fmt.Println("fenced:", errors.Is(err, mcast.ErrFenced))
	// Output:
	// term 1 call 1 <nil>
	// term 2 call 2 <nil>
	// fenced: true
}

// A new member lacks the group's earlier calls, so the application gives it their effects.
func ExampleGroup_Admit() {
	targets, stop := serveMembers(2)
	defer stop()
	ctx := context.Background()
	g, err := rpc.DialGroup(ctx, targets[:1])
	if err != nil {
		panic(err)
	}
	defer g.Close()
	client := kv.NewStoreGroupClient(g)
	first, err := client.Put(ctx, &kv.PutRequest{Key: "a"})
	if err != nil {
		panic(err)
	}

	fmt.Println("behind:", errors.Is(g.Add(ctx, targets[1]), mcast.ErrBehind))
	_, err = kv.NewStoreClient(g.Member(targets[1])).Put(ctx, &kv.PutRequest{Key: "a"})
	fmt.Println("copied:", err)
	fmt.Println("admitted:", g.Admit(ctx, targets[1], first.Number()))
	second, err := client.Put(ctx, &kv.PutRequest{Key: "b"})
	fmt.Println(len(second.Members()), "members ran call", second.Number(), err)
	// Output:
	// behind: true
	// copied: <nil>
	// admitted: <nil>
	// 2 members ran call 2 <nil>
}
