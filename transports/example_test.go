package transports_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// An inbox is a Handler that passes on the body of each message.
type inbox struct {
	conn   transports.Conn
	bodies chan string
}

func (in inbox) OnMessage(m *transports.Message) transports.Job {
	in.bodies <- string(m.Body) // it has room: a Handler must not block
	in.conn.Release(m.Receipt)
	return nil
}

func (inbox) OnReset(transports.StreamID) {}
func (inbox) OnDrain()                    {}
func (inbox) OnClose(error)               {}

// A sent is a Notifier.
type sent chan error

func (s sent) Sent(err error) { s <- err }

// A message is gathered from its pieces, and arrives whole.
func Example() {
	client, server := connect()
	defer client.Close()
	defer server.Close()
	bodies := make(chan string, 1)
	client.Start(inbox{conn: client}) // nothing is sent to it
	server.Start(inbox{server, bodies})

	left := make(sent, 1)
	client.Send(&transports.Outgoing{
		Stream: 1, Flags: transports.Open, Body: [][]byte{[]byte("hello, "), []byte("world")}, Notify: left,
	})
	if err := <-left; err != nil {
		log.Panic(err)
	}
	fmt.Println(<-bodies)
	// Output: hello, world
}

// connect returns both ends of a connection over TCP.
func connect() (client, server transports.Conn) {
	ctx, listener := context.Background(), must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	accepted := make(chan transports.Conn)
	go func() { accepted <- must(auto.Accept(ctx, must(listener.Accept()), auto.Config{})) }()
	client = must(auto.Dial(ctx, auto.Target{Transport: "tcp", Address: listener.Addr().String()}))
	return client, <-accepted
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}
