// User is a program in a module of its own.
package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
)

//go:generate go tool verbatim-gen calc.fbs

type calculator struct{}

func (calculator) Sum(_ context.Context, terms TermsView) (*Number, error) {
	sum := new(Number)
	for _, v := range terms.Values().Slice() {
		sum.Value += v
	}
	return sum, nil
}

func (calculator) Spell(_ context.Context, terms TermsView, out *rpc.Sender[*Number]) error {
	for _, v := range terms.Values().Slice() {
		if err := out.Send(&Number{Value: v}); err != nil {
			return err
		}
	}
	return nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := rpc.NewServer()
	RegisterCalculatorServer(server, calculator{})
	go server.Serve(listener)

	terms := &Terms{Values: []float64{1, 2, 3.5}}
	for _, target := range []string{"rc://%v?device=soft", "ud://%v?device=soft", "tcp://%v"} {
		conn := must(rpc.Dial(ctx, fmt.Sprintf(target, listener.Addr())))
		client := NewCalculatorClient(conn)
		stream := must(client.Spell(ctx, terms))
		var spelled []float64
		for n, err := stream.Recv(); err != io.EOF; n, err = stream.Recv() {
			spelled = append(spelled, must(n, err).Value())
		}
		fmt.Printf("%s: %v %v\n", conn.Info().Transport, must(client.Sum(ctx, terms)).Value(), spelled)
	}
}
