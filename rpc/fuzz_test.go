package rpc_test

import (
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

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// The first byte of a step of FuzzCalls has a stream in its low bits, and then these.
// Two more give the sizes of the header and the body that follow.
const (
	stepStreams  = 8
	stepCloses   = 1 << 3
	stepResets   = 1 << 4
	stepOpens    = 1 << 5
	stepIsHeader = 1 << 6
	stepHurries  = 1 << 7 // the next step does not wait for this one's effects
)

// FuzzCalls says the same messages to a server and to a client with calls of each kind.
// No handler may panic, every call must end when the connection does, and every buffer
// must come back.
func FuzzCalls(f *testing.F) {
	step := func(how byte, header string, body []byte) []byte {
		return slices.Concat([]byte{how, byte(len(header)), byte(len(body))}, []byte(header), body)
	}
	opening := func(flags, method string) string { return flags + string(rune(len(method))) + method }
	small := must(serde.Marshal(&note{Id: 2, Text: "text", Data: []byte("data")}))
	block := must(serde.Marshal(&testsvc.Block{Before: "b", Data: []byte("8 bytes.")}))
	head := "\x01" + string([]byte{byte(len(block) - 8)}) + string(block[:len(block)-8])
	const whole = stepOpens | stepCloses
	for _, script := range [][][]byte{
		{step(1|whole, opening("\x0f", "/testsvc.Notes/Unary")+"\x80\x80\x80\x80\x80\x01\x01\x01k\x01v", small), step(2|whole, opening("\x03", "/testsvc.Notes/Download"), small)},
		{step(1|stepOpens, opening("\x02", "/testsvc.Notes/Chat"), nil), step(1, "", small), step(1|stepHurries, "\x01", small), step(1|stepResets, "", nil)},
		{step(1|stepOpens, opening("\x03", "/testsvc.Notes/Upload"), small), step(1|stepCloses, "", small), step(2|stepOpens, opening("\x02", "/testsvc.Notes/Unary"), nil)},
		{step(1|whole, opening("\x03", "/testsvc.Blocks/Swap")+head, block[len(block)-8:])},
		{step(5|stepCloses, "\x01"+head, block[len(block)-8:])},
		{step(1|whole, opening("\x03", "/verbatim.reflection.v1.Reflection/List"), must(serde.Marshal(&note{})))},
		{step(1|whole, opening("\x03", "/grpc.health.v1.Health/Check"), []byte("\x0a\x00")), step(2|whole, opening("\x03", "/grpc.health.v1.Health/Watch"), nil)},
		{step(1|stepCloses, "\x19\x01\x01k\x01v\x01\x01t\x00", small), step(2, "", small), step(2|stepCloses, "\x60\x08\x02no\x00", nil), step(4|stepIsHeader, "\x08\x00", nil)},
		{step(6|stepCloses, "", []byte("\x08\x01")), step(7, "", small), step(7|stepCloses, "\x00", nil), step(0|stepResets, "", nil)},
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
	p, log := newPuppet(), new(strings.Builder)
	srv := rpc.NewServer(rpc.Transports(p), rpc.BorrowRequests(), rpc.MaxConcurrentCalls(stepStreams/2), rpc.Logger(slog.New(slog.NewTextHandler(log, nil))))
	testsvc.RegisterNotesServer(srv, notes{download: func(_ context.Context, req view, out sender) error { return out.Send(echo(req)) }})
	testsvc.RegisterBlocksServer(srv, swapper{})
	reflection.Register(srv)
	grpc_health_v1.RegisterHealthServer(interop.Registrar(srv), health.NewServer())

	served := servePuppet(srv)
	p.play(script)
	check(t, srv.Close())
	check(t, <-served)
	if strings.Contains(log.String(), "panic") {
		t.Error(log)
	}
}

func playServer(t *testing.T, script []byte) {
	p := newPuppet()
	conn, ctx := rpc.ConnOver(p), t.Context()
	p.say(frameCredit, flagOpen, 0, nil, nil, 64*kib)
	p.say(frameCredit, 0, 0, nil, nil, 64*kib)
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
				err = stream.RecvMsg(&reply)
				if err == nil {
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
}

// servePuppet has one client ask srv for the transport "puppet".
func servePuppet(srv *rpc.Server) (served <-chan error) {
	near, far := net.Pipe()
	listener := &onceListener{conns: make(chan net.Conn, 1)}
	listener.conns <- far
	served = start(func() error { return srv.Serve(listener) })
	const greeting = `{"version":2,"transport":"puppet","limits":{"max_message":2000,"max_metadata":2000},"body":{}}`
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

// A puppet is a transport and its one link, whose peer is a script.
type puppet struct {
	// started is closed by Start, and opened hears of each stream that this end opens.
	started, opened chan struct{}

	// mu is held while the endpoint is called.
	mu       sync.Mutex
	endpoint transports.Endpoint
	frames   frameReader
	closed   bool
}

func newPuppet() *puppet {
	return &puppet{started: make(chan struct{}), opened: make(chan struct{}, stepStreams)}
}

func (*puppet) Name() string               { return "puppet" }
func (*puppet) Sizes() (record, chunk int) { return 4 * kib, 4 * kib }
func (*puppet) Info() transports.Info      { return transports.Info{} }
func (*puppet) Stats() transports.Stats    { return transports.Stats{} }

func (p *puppet) Dial(context.Context, *transports.Setup) (transports.Link, error)   { return p, nil }
func (p *puppet) Accept(context.Context, *transports.Setup) (transports.Link, error) { return p, nil }

func (p *puppet) Start(e transports.Endpoint) {
	p.endpoint = e
	close(p.started)
	p.Wake()
}

func (p *puppet) Wake() {
	go func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for !p.closed && p.endpoint.Pending()&transports.Records != 0 {
			record := p.endpoint.NextRecord()
			p.frames.read(record.Bytes(), func(flags byte, _, _ []byte) {
				if flags&flagOpen != 0 {
					p.opened <- struct{}{}
				}
			})
			record.Release()
		}
	}()
}

func (p *puppet) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && p.endpoint != nil {
		p.closed = true
		p.endpoint.Closed(transports.ErrClosed)
	}
	return nil
}

// say delivers a frame.
func (p *puppet) say(kind, flags, stream byte, header, body []byte, value int) {
	record := binary.LittleEndian.AppendUint32([]byte{kind, flags, stream, 7: 0}, uint32(len(header)))
	record = slices.Concat(binary.LittleEndian.AppendUint32(record, uint32(value)), body, header)
	p.mu.Lock()
	failed := !p.closed && p.endpoint.Receive(record) != nil
	p.mu.Unlock()
	if failed {
		_ = p.Close()
	}
}

// play takes the steps of a script, and hangs up.
func (p *puppet) play(script []byte) {
	<-p.started
	cut := func(n byte) []byte {
		part := script[:min(int(n), len(script))]
		script = script[len(part):]
		return part
	}
	for steps := 0; len(script) >= 3 && steps < 64; steps++ {
		s := cut(3)
		how, stream, header, body := s[0], s[0]%stepStreams, cut(s[1]), cut(s[2])
		switch {
		case how&stepResets != 0 && stream == 0:
			p.say(frameDrain, 0, 0, nil, nil, 0)
		case how&stepResets != 0:
			p.say(frameReset, 0, stream, nil, nil, 0)
		case how&stepIsHeader != 0:
			p.say(frameHeader, 0, stream, header, nil, 0)
		default:
			p.say(frameMessage, how/stepOpens%2*flagOpen|how/stepCloses%2*flagEnd, stream, header, body, len(body))
		}
		if how&stepHurries == 0 {
			yield()
		}
	}
	_ = p.Close()
}
