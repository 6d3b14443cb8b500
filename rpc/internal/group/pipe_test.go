package group

import (
	"bytes"
	"net"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A pipe is one of two links that are joined in memory. It carries records alone.
type pipe struct {
	in, out     chan []byte
	wake, ended chan struct{}
	closed      <-chan struct{}
	closeBoth   func()
}

func (p *pipe) Start(e transports.Endpoint) {
	go func() {
		defer close(p.ended)
		e.Closed(p.run(e))
	}()
}

func (p *pipe) run(e transports.Endpoint) error {
	for {
		for b := e.NextRecord(); b != nil; b = e.NextRecord() {
			p.out <- bytes.Clone(b.Bytes())
			b.Release()
		}
		select {
		case record := <-p.in:
			if err := e.Receive(record); err != nil {
				p.closeBoth()
				return err
			}
		case <-p.wake:
		case <-p.closed:
			return transports.ErrClosed
		}
	}
}

func (p *pipe) Wake()                    { channel.Signal(p.wake) }
func (*pipe) Sizes() (record, chunk int) { return 1 << 16, 1 << 16 }
func (*pipe) Info() transports.Info      { return transports.Info{} }
func (*pipe) Stats() transports.Stats    { return transports.Stats{} }

func (p *pipe) Close() error {
	p.closeBoth()
	<-p.ended
	return nil
}

var pipeLimits = transports.Limits{MaxMessage: 1 << 20, MaxMetadata: 1 << 10}

// newPipe returns the ends of a connection that claims a device. The header that opens a stream is
// just its method.
func newPipe(device string, serverAccount *core.Account, accept func(server *core.Conn, method string) *core.Stream) (client, server *core.Conn) {
	here := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}
	up, down, closed := make(chan []byte, 1<<10), make(chan []byte, 1<<10), make(chan struct{})
	closeBoth := sync.OnceFunc(func() { close(closed) })
	cfg := core.Config{Info: transports.Info{Local: here, Peer: here, Device: device, PeerLimits: pipeLimits}, Limits: pipeLimits}
	end := func(in, out chan []byte) *core.Conn {
		conn, err := core.New(&pipe{in, out, make(chan struct{}, 1), make(chan struct{}), closed, closeBoth}, cfg)
		if err != nil {
			panic(err)
		}
		return conn
	}
	cfg.Account = core.NewAccount(1 << 30)
	client = end(down, up)
	cfg.Account = serverAccount
	cfg.Accept = func(header []byte, _ bool, _ int) (*core.Stream, *core.Message) {
		return accept(server, string(header)), nil
	}
	server = end(up, down)
	server.Start()
	client.Start()
	return client, server
}
