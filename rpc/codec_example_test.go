package rpc_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A jsonCodec sends any value, and receives a T.
type jsonCodec[T any] struct{}

func (jsonCodec[T]) Encode(out rpc.Output, msg any) error {
	data, err := json.Marshal(msg)
	out.Refer(data)
	return err
}

func (jsonCodec[T]) Decode(in *rpc.Input) (any, error) {
	var msg T
	err := json.Unmarshal(in.Bytes(), &msg)
	return msg, err
}

func (jsonCodec[T]) Copies() bool { return true }

// A service can have messages of any encoding.
func ExampleCodec() {
	sum := &rpc.Method{Name: "/math.Adder/Sum"}
	add := func(_ context.Context, req any) (any, error) {
		total := 0
		for _, n := range req.([]int) {
			total += n
		}
		return total, nil
	}
	srv := rpc.NewServer()
	defer srv.Close()
	srv.Register(rpc.Service{Name: "math.Adder", Handlers: []rpc.Handler{
		rpc.NewHandler(rpc.Route{Method: sum, Codec: jsonCodec[[]int]{}, Unary: add}),
	}})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go func() { _ = srv.Serve(listener) }()

	ctx := context.Background()
	conn, err := rpc.Dial(ctx, listener.Addr().String())
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	fmt.Println(rpc.Invoke(ctx, conn, sum, jsonCodec[int]{}, []int{1, 2, 3}))
	// Output: 6 <nil>
}
