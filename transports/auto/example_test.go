package auto_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/netem"
)

// This makes both ends of a link, as package rpc does for a server and a client.
func Example() {
	ctx := context.Background()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	defer listener.Close()
	done := make(chan struct{})
	defer close(done)
	go func() {
		socket, err := listener.Accept()
		if err != nil {
			log.Panic(err)
		}
		link, _, err := auto.Accept(ctx, socket, auto.Config{})
		if err != nil {
			return // Dial says why
		}
		defer link.Close()
		<-done
	}()

	target, err := auto.ParseTarget("ud://"+listener.Addr().String()+"?device=soft&cc=timely", auto.Config{})
	if err != nil {
		log.Panic(err)
	}
	link, info, err := auto.Dial(ctx, target)
	if err != nil {
		log.Panic(err)
	}
	defer link.Close()
	fmt.Println(info.Transport, info.Device, info.Controller)
	// Output: ud soft timely
}

func ExampleParseTarget() {
	target, err := auto.ParseTarget("rc://host:7000?device=mlx5_0&tclass=106", auto.Config{})
	fmt.Println(target.Transport, target.Address, target.Device, target.TrafficClass, err)

	_, err = auto.ParseTarget("host:7000?sl=16", auto.Config{})
	fmt.Println(err)
	// Output:
	// rc host:7000 mlx5_0 106 <nil>
	// target "host:7000?sl=16": the option sl must be a number from 0 to 15, not "16"
}

// This connection loses one packet in a hundred, in each direction.
func ExampleDevices() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	server := rpc.NewServer()
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	injector := netem.New(netem.Faults{Seed: 1, Loss: 0.01})
	devices := &auto.Devices{Wire: injector.Wrap}
	conn, err := rpc.Dial(context.Background(), "rc://"+listener.Addr().String()+"?device=soft", rpc.Transports(devices.Transports()...))
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()
	fmt.Println(conn.Info().Device, injector.Counts().Sent > 0)
	// Output: soft true
}
