package rpc_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/rc"
	"github.com/verbatim-rpc/verbatim/transports/shm"
	"github.com/verbatim-rpc/verbatim/transports/tcp"
	"github.com/verbatim-rpc/verbatim/transports/ud"
)

const (
	patience = testutil.Patience
	// shortTimeout is the least PeerTimeout.
	shortTimeout = 2 * time.Second
	race         = heap.Poisons
	kib, mib     = 1 << 10, 1 << 20
)

type (
	note     = testsvc.Note
	view     = testsvc.NoteView
	client   = *testsvc.NotesClient
	receiver = *rpc.Receiver[view]
	sender   = *rpc.Sender[*note]
)

var (
	allTransports  = testutil.Transports("shm", "rc", "ud", "tcp")
	rdmaTransports = []string{"rc", "ud"}
	// sizes lie on both sides of those at which a message is copied, referred to,
	// cut into packets, announced and cut into chunks.
	sizes = []int{0, 1, 511, 512, 4000, 4096, 16 * kib, 32*kib + 1, 64 * kib, 256*kib + 3, mib + 1}
	quiet = rpc.Logger(slog.New(slog.DiscardHandler))

	newClient = testsvc.NewNotesClient
)

// notes is a service whose methods echo, unless a test replaces them.
type notes struct {
	unary    func(context.Context, view) (*note, error)
	download func(context.Context, view, sender) error
	upload   func(context.Context, receiver) (*note, error)
	chat     func(context.Context, receiver, sender) error
}

func echo(req view) *note { return &note{Id: req.Id(), Text: req.Text(), Data: req.Data()} }

func (n notes) Unary(ctx context.Context, req view) (*note, error) {
	if n.unary != nil {
		return n.unary(ctx, req)
	}
	return echo(req), nil
}

// Download sends the request's data as many times as its id says.
func (n notes) Download(ctx context.Context, req view, out sender) error {
	if n.download != nil {
		return n.download(ctx, req, out)
	}
	for i := range req.Id() {
		if err := out.Send(&note{Id: i, Data: req.Data()}); err != nil {
			return err
		}
	}
	return nil
}

// Upload counts the requests and joins their data.
func (n notes) Upload(ctx context.Context, in receiver) (*note, error) {
	if n.upload != nil {
		return n.upload(ctx, in)
	}
	sum := new(note)
	return sum, forEach(in.Recv, func(req view) error {
		sum.Id, sum.Data = sum.Id+1, append(sum.Data, req.Data()...)
		return nil
	})
}

func (n notes) Chat(ctx context.Context, in receiver, out sender) error {
	if n.chat != nil {
		return n.chat(ctx, in, out)
	}
	return forEach(in.Recv, func(req view) error { return out.Send(echo(req)) })
}

// forEach reads a stream to its end.
func forEach(recv func() (view, error), f func(view) error) error {
	for {
		v, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if err := f(v); err != nil {
			return err
		}
	}
}

func discard(view) error { return nil }

// everyKind is a service that runs f for a call of any kind, and replies if f
// returns nil.
func everyKind(f func(context.Context) error) notes {
	return notes{
		unary:    func(ctx context.Context, _ view) (*note, error) { return nil, f(ctx) },
		download: func(ctx context.Context, _ view, _ sender) error { return f(ctx) },
		upload:   func(ctx context.Context, _ receiver) (*note, error) { return nil, f(ctx) },
		chat:     func(ctx context.Context, _ receiver, _ sender) error { return f(ctx) },
	}
}

// A kind makes a whole call with one request, and returns how it ended.
type kind func(ctx context.Context, c client, req *note, opts ...rpc.CallOption) error

var kinds = map[string]kind{
	"unary": func(ctx context.Context, c client, req *note, opts ...rpc.CallOption) error {
		_, err := c.Unary(ctx, req, opts...)
		return err
	},
	"download": func(ctx context.Context, c client, req *note, opts ...rpc.CallOption) error {
		s, err := c.Download(ctx, req, opts...)
		if err != nil {
			return err
		}
		return forEach(s.Recv, discard)
	},
	"upload": func(ctx context.Context, c client, req *note, opts ...rpc.CallOption) error {
		s, err := c.Upload(ctx, opts...)
		if err != nil {
			return err
		}
		_ = s.Send(req) // CloseAndRecv reports a failure
		_, err = s.CloseAndRecv()
		return err
	},
	"chat": func(ctx context.Context, c client, req *note, opts ...rpc.CallOption) error {
		s, err := c.Chat(ctx, opts...)
		if err != nil {
			return err
		}
		_, _ = s.Send(req), s.CloseSend() // Recv reports a failure
		return forEach(s.Recv, discard)
	},
}

// over runs f for each transport in turn.
func over(t *testing.T, names []string, f func(t *testing.T, transport string)) {
	t.Helper()
	for _, name := range names {
		t.Run(name, func(t *testing.T) { f(t, name) })
	}
}

// overAll runs f for each transport and each kind of call.
func overAll(t *testing.T, f func(t *testing.T, transport string, call kind)) {
	t.Helper()
	over(t, allTransports, func(t *testing.T, transport string) {
		for name, call := range kinds {
			t.Run(name, func(t *testing.T) { f(t, transport, call) })
		}
	})
}

// atOnce is over with all subtests at the same time, whatever -parallel says.
func atOnce(t *testing.T, names []string, f func(t *testing.T, name string)) {
	t.Helper()
	concurrently(len(names), func(i int) { over(t, names[i:i+1], f) })
}

func concurrently(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

func serve(t *testing.T, service notes, opts ...rpc.ServerOption) *rpctest.Server {
	t.Helper()
	srv := rpctest.NewServer(t, opts...)
	testsvc.RegisterNotesServer(srv, service)
	return srv
}

func dial(srv *rpctest.Server, transport string, opts ...rpc.DialOption) client {
	return newClient(srv.Dial(transport, opts...))
}

// bounded returns a context that ends with the test, or when patience does.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// must is for steps that a test is not about. The panic's trace names the step.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), text) {
		t.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func await[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("waited in vain")
	}
	return v
}

// start runs f on a new goroutine.
func start(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("it never came true that %s", what)
		}
	}
}

// sharedPattern returns n bytes that depend on seed, and must not be changed.
func sharedPattern(seed uint64, n int) []byte {
	return testutil.Pattern(int(uint16(seed)+uint16(seed>>16)), n)
}

// pattern returns a copy of those.
func pattern(seed uint64, n int) []byte { return bytes.Clone(sharedPattern(seed, n)) }

// roundTrip makes one unary call to an echoing method, and checks the reply.
func roundTrip(t *testing.T, c client, id uint64, size int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	data := sharedPattern(id, size)
	if reply, err := c.Unary(ctx, &note{Id: id, Data: data}); err != nil {
		t.Errorf("call %d, of %d bytes: %v", id, size, err)
	} else if reply.Id() != id || !bytes.Equal(reply.Data(), data) {
		t.Errorf("call %d, of %d bytes, got a wrong reply: id %d, %d bytes", id, size, reply.Id(), len(reply.Data()))
	}
}

// bystand opens a stream on another connection, and returns a function that
// checks that it still works.
func bystand(t *testing.T, c client) (undisturbed func()) {
	t.Helper()
	chat := must(c.Chat(bounded(t)))
	undisturbed = func() {
		t.Helper()
		_ = chat.Send(&note{Id: 7}) // Recv reports a failure
		if reply, err := chat.Recv(); err != nil || reply.Id() != 7 {
			t.Errorf("another connection was disturbed: got %v, %v", reply, err)
		}
	}
	undisturbed()
	return undisturbed
}

// A wrapper is a transport whose links are given what wrap makes of their endpoints.
type wrapper struct {
	transports.Transport
	wrap func(transports.Endpoint) transports.Endpoint
}

func (w wrapper) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	link, err := w.Transport.Dial(ctx, s)
	poller, _ := link.(transports.Poller)
	return wrappedLink{poller, w.wrap}, err
}

func (w wrapper) Accept(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	link, err := w.Transport.Accept(ctx, s)
	poller, _ := link.(transports.Poller)
	return wrappedLink{poller, w.wrap}, err
}

type wrappedLink struct {
	transports.Poller
	wrap func(transports.Endpoint) transports.Endpoint
}

func (l wrappedLink) Start(e transports.Endpoint) { l.Poller.Start(l.wrap(e)) }

func wrapping(transport string, wrap func(transports.Endpoint) transports.Endpoint) rpc.Option {
	inner := map[string]transports.Transport{"rc": rc.Transport{}, "ud": ud.Transport{}, "tcp": tcp.Transport{}, "shm": shm.Transport{}}
	return rpc.Transports(wrapper{inner[transport], wrap})
}

// tamper lets a test change, in place, the messages that its end sends within one record.
func tamper(transport string, edit func(header, body []byte)) rpc.Option {
	return wrapping(transport, func(e transports.Endpoint) transports.Endpoint { return &tamperer{Endpoint: e, edit: edit} })
}

type tamperer struct {
	transports.Endpoint
	edit   func(header, body []byte)
	frames frameReader
}

func (t *tamperer) NextRecord() *mem.Buffer {
	record := t.Endpoint.NextRecord()
	if record != nil {
		t.frames.read(record.Bytes(), func(_ byte, header, body []byte) { t.edit(header, body) })
	}
	return record
}

// These are from docs/wire.md.
const (
	frameMessage, frameHeader, frameCredit, frameReset, frameDrain, frameClose = 1, 2, 7, 10, 11, 14
	flagOpen, flagEnd                                                          = 1, 2
	frameSize, inlineLimit                                                     = 16, 32 * kib
)

// A frameReader finds the messages that lie within one record.
type frameReader struct{ missing int }

func (r *frameReader) read(b []byte, message func(flags byte, header, body []byte)) {
	for {
		n := min(r.missing, len(b))
		b, r.missing = b[n:], r.missing-n
		if len(b) == 0 {
			return
		}
		kind, flags := b[0], b[1]
		header, body := int(binary.LittleEndian.Uint32(b[8:])), int(binary.LittleEndian.Uint32(b[12:]))
		b = b[frameSize:]
		if kind != frameMessage || body > inlineLimit {
			body = 0
		}
		if kind == frameMessage || kind == frameHeader || kind == frameClose {
			r.missing = header + body
		}
		if kind == frameMessage && r.missing <= len(b) {
			message(flags, b[body:][:header], b[:body])
		}
	}
}
