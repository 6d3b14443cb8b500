package rpc_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/verbatim-rpc/verbatim/internal/testsvc"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// The first byte of a step of FuzzCalls has a stream in its low bits, and then these.
// Two more give the sizes of the header and the body that follow.
const (
	stepStreams = 8
	stepCloses  = 1 << 3
	stepResets  = 1 << 4
	stepIsHuge  = 1 << 5
	stepIsLent  = 1 << 6
	stepHurries = 1 << 7 // the next step does not wait for this one's effects
)

// FuzzCalls says the same messages to a server and to a client with calls of each kind.
// No handler may panic, every call must end when the connection does, and every receipt
// and buffer must come back, once.
func FuzzCalls(f *testing.F) {
	step := func(how byte, header string, body []byte) []byte {
		return slices.Concat([]byte{how, byte(len(header)), byte(len(body))}, []byte(header), body)
	}
	opening := func(flags, method string) string { return flags + string(rune(len(method))) + method }
	small := must(serde.Marshal(&note{Id: 2, Text: "text", Data: []byte("data")}))
	block := must(serde.Marshal(&testsvc.Block{Before: "b", Data: []byte("8 bytes.")}))
	head := "\x01" + string([]byte{byte(len(block) - 8)}) + string(block[:len(block)-8])
	for _, script := range [][][]byte{
		{step(1|stepIsLent, opening("\x1f", "/testsvc.Notes/Unary")+"\x80\x80\x80\x80\x80\x01\x01\x01k\x01v", small), step(2, opening("\x07", "/testsvc.Notes/Download"), small)},
		{step(1, opening("\x04", "/testsvc.Notes/Chat"), nil), step(1|stepIsLent, "\x01", small), step(1|stepHurries, "\x01", small), step(1|stepResets, "", nil)},
		{step(1, opening("\x05", "/testsvc.Notes/Upload"), small), step(1, "\x03", small), step(2, opening("\x04", "/testsvc.Notes/Unary"), nil), step(2|stepIsHuge, "", nil)},
		{step(1, opening("\x07", "/testsvc.Blocks/Swap")+head, block[len(block)-8:]), step(5|stepCloses, "\x01"+head, block[len(block)-8:])},
		{step(1, opening("\x07", "/verbatim.reflection.v1.Reflection/List"), must(serde.Marshal(&note{})))},
		{step(1, opening("\x07", "/grpc.health.v1.Health/Check"), []byte("\x0a\x00")), step(2, opening("\x07", "/grpc.health.v1.Health/Watch"), nil)},
		{step(1|stepCloses, "\x31\x01\x01k\x01v\x01\x01t\x00", small), step(2, "\x01", small), step(2|stepCloses, "\xc0\x08\x02no\x00", nil), step(4|stepIsLent, "\x01", small)},
		{step(6|stepCloses, "\x01", []byte("\x08\x01")), step(7, "\x01", small), step(7|stepCloses, "\x00", nil), step(0|stepResets|stepCloses, "", nil)},
	} {
		f.Add(slices.Concat(script...))
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that an input decides the order of events
	f.Fuzz(func(t *testing.T, script []byte) {
		held := mem.Held()
		playClient(t, script)
		playServer(t, script)
		eventually(t, "all buffers came back", func() bool { return mem.Held() <= held })
	})
}

// yield lets the other goroutines of a single thread run until they wait, or nearly.
func yield() {
	for range 4 {
		runtime.Gosched()
	}
}

type swapper struct {
	testsvc.UnimplementedBlocksServer
}

func (swapper) Swap(_ context.Context, req testsvc.BlockView) (*testsvc.Block, error) {
	return req.Unpack(), nil
}

func playClient(t *testing.T, script []byte) {
	p, log := newPuppet(t, true), new(strings.Builder)
	srv := rpc.NewServer(rpc.Transports(p), rpc.BorrowRequests(), rpc.MaxConcurrentCalls(stepStreams/2), rpc.Logger(slog.New(slog.NewTextHandler(log, nil))))
	testsvc.RegisterNotesServer(srv, notes{download: func(_ context.Context, req view, out sender) error { return out.Send(echo(req)) }})
	testsvc.RegisterBlocksServer(srv, swapper{})
	reflection.Register(srv)
	grpc_health_v1.RegisterHealthServer(interop.Registrar(srv), health.NewServer())

	served := servePuppet(srv)
	p.play(script)
	check(t, srv.Close())
	check(t, <-served)
	if p.checkReceipts(); strings.Contains(log.String(), "panic") {
		t.Error(log)
	}
}

func playServer(t *testing.T, script []byte) {
	p := newPuppet(t, false)
	conn, ctx := rpc.ConnOver(p), t.Context()
	var calls []func()
	for _, name := range []string{"unary", "download", "upload", "chat"} {
		calls = append(calls, func() { _ = kinds[name](ctx, newClient(conn), &note{}) })
	}
	calls = append(calls,
		func() {
			if reply, err := testsvc.NewBlocksClient(conn).Swap(ctx, &testsvc.Block{}, rpc.Into(make([]byte, 16))); err == nil {
				reply.Unpack()
			}
		},
		func() {
			_, _ = grpc_health_v1.NewHealthClient(interop.ClientConn(conn)).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		},
		func() {
			stream, err := interop.ClientConn(conn).NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/testsvc.Notes/Chat")
			for err == nil {
				var reply view
				if err = stream.RecvMsg(&reply); err == nil {
					reply.Unpack()
				}
			}
		})
	var running sync.WaitGroup
	for _, call := range calls {
		running.Go(call)
		<-p.opened // so that the streams are numbered in this order
	}
	p.play(script)
	running.Wait()
	p.checkReceipts()
}

// servePuppet has one client ask srv for the transport "puppet".
func servePuppet(srv *rpc.Server) (served <-chan error) {
	near, far := net.Pipe()
	listener := &onceListener{conns: make(chan net.Conn, 1)}
	listener.conns <- far
	served = start(func() error { return srv.Serve(listener) })
	const greeting = `{"version":1,"transport":"puppet","limits":{"max_message":2000},"body":{}}`
	must(near.Write(append(binary.LittleEndian.AppendUint32([]byte("VERBATIM"), uint32(len(greeting))), greeting...)))
	return served
}

type onceListener struct{ conns chan net.Conn }

func (l *onceListener) Addr() net.Addr { return &net.TCPAddr{} }
func (l *onceListener) Close() error {
	close(l.conns)
	return nil
}

func (l *onceListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, io.EOF
}

// A puppet is a transport and its one connection, whose peer is a script. It keeps
// the promises of a transports.Conn, and no others.
type puppet struct {
	t         *testing.T
	accepting bool
	// started is closed by Start, and opened hears of each stream that this end opens.
	started, opened chan struct{}

	// turn is held while the handler is called.
	turn    sync.Mutex
	handler transports.Handler
	closed  bool

	mu sync.Mutex
	// open has the streams that have not ended, each with whether it still delivers.
	open     map[transports.StreamID]bool
	receipts map[transports.Receipt]bool
}

func newPuppet(t *testing.T, accepting bool) *puppet {
	return &puppet{
		t: t, accepting: accepting, started: make(chan struct{}), opened: make(chan struct{}, stepStreams),
		open: map[transports.StreamID]bool{}, receipts: map[transports.Receipt]bool{},
	}
}

func (*puppet) Name() string { return "puppet" }

func (p *puppet) Dial(context.Context, *transports.Setup) (transports.Conn, error)   { return p, nil }
func (p *puppet) Accept(context.Context, *transports.Setup) (transports.Conn, error) { return p, nil }

func (p *puppet) Start(h transports.Handler) {
	p.handler = h
	close(p.started)
}

func (*puppet) Detach(*transports.Outgoing) {}
func (*puppet) Drain()                      {}
func (*puppet) Stats() transports.Stats     { return transports.Stats{} }

func (*puppet) Info() transports.Info {
	return transports.Info{Local: &net.TCPAddr{}, Peer: &net.TCPAddr{}, PeerLimits: transports.Limits{MaxMessage: 2000}}
}

func (p *puppet) Send(m *transports.Outgoing) {
	p.mu.Lock()
	if m.Flags&transports.Open != 0 {
		p.open[m.Stream] = true
		p.opened <- struct{}{}
	}
	var err error
	if _, open := p.open[m.Stream]; !open {
		err = transports.ErrStreamEnded
	}
	if m.Flags&transports.Close != 0 {
		delete(p.open, m.Stream)
	}
	p.mu.Unlock()
	m.Notify.Sent(err)
}

func (p *puppet) Reset(id transports.StreamID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, id)
}

func (p *puppet) Release(r transports.Receipt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.receipts[r] && r != (transports.Receipt{}) {
		p.t.Errorf("%+v was released twice", r)
	}
	delete(p.receipts, r)
}

func (*puppet) Wait(_ transports.StreamID, ready, cancel <-chan struct{}) bool {
	select {
	case <-ready:
		return true
	case <-cancel:
		return false
	}
}

func (p *puppet) Close() error {
	p.turn.Lock()
	defer p.turn.Unlock()
	if !p.closed {
		p.closed = true
		p.handler.OnClose(transports.ErrClosed)
	}
	return nil
}

// play takes the steps of a script, and hangs up.
func (p *puppet) play(script []byte) {
	<-p.started
	cut := func(n byte) []byte {
		part := script[:min(int(n), len(script))]
		script = script[len(part):]
		return bytes.Clone(part)
	}
	for serial := uint32(1); len(script) >= 3 && serial < 64; serial++ {
		s := cut(3)
		m := &transports.Message{Stream: transports.StreamID(s[0] % stepStreams), Header: cut(s[1]), Body: cut(s[2])}
		m.Receipt = transports.Receipt{Stream: m.Stream, Window: serial}
		if p.step(s[0], m); s[0]&stepHurries == 0 {
			yield()
		}
	}
	_ = p.Close()
}

func (p *puppet) step(how byte, m *transports.Message) {
	p.turn.Lock()
	defer p.turn.Unlock()
	switch {
	case p.closed:
	case how&stepResets != 0 && m.Stream == 0:
		p.handler.OnDrain()
	case !p.admit(how, m):
	case how&stepResets != 0:
		p.handler.OnReset(m.Stream)
	default:
		if how&stepIsHuge != 0 {
			m.Header, m.Body, m.Oversize = nil, nil, transports.LargestMaxMessage
		} else if how&stepIsLent != 0 && p.accepting {
			m.Buffer = mem.Get(len(m.Body))
			m.Body = append(m.Buffer.Bytes()[:0], m.Body...)
		}
		if job := p.handler.OnMessage(m); job != nil {
			go job.Run()
		}
	}
}

// admit gives m its flags, and reports whether a transport would let the step through.
func (p *puppet) admit(how byte, m *transports.Message) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	delivers, open := p.open[m.Stream]
	if how&stepResets != 0 {
		delete(p.open, m.Stream)
		return open
	}
	if !open && p.accepting {
		m.Flags, delivers = transports.Open, true
	}
	if !delivers {
		return false
	}
	p.open[m.Stream], p.receipts[m.Receipt] = how&stepIsHuge == 0, true
	if how&stepCloses != 0 {
		m.Flags |= transports.Close
		delete(p.open, m.Stream)
	}
	return true
}

func (p *puppet) checkReceipts() {
	yield()
	eventually(p.t, "all receipts came back", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.receipts) == 0
	})
}
