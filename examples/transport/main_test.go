package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/transporttest"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil || out.String() != "hello over unix\n" {
		t.Errorf("it printed %q: %v", out.String(), err)
	}
}

func TestLink(t *testing.T) {
	transporttest.Run(t, transporttest.Config{Transport: unixTransport{}, Largest: 32 << 20})
}

// echo sends back what it gets.
type echo struct{}

type (
	notesIn  = rpc.Receiver[testsvc.NoteView]
	notesOut = rpc.Sender[*testsvc.Note]
)

func (echo) Unary(_ context.Context, req testsvc.NoteView) (*testsvc.Note, error) {
	return &testsvc.Note{Data: req.Data()}, nil
}

func (echo) Download(_ context.Context, req testsvc.NoteView, out *notesOut) error {
	return out.Send(&testsvc.Note{Data: req.Data()})
}

func (echo) Upload(_ context.Context, in *notesIn) (*testsvc.Note, error) {
	all := new(testsvc.Note)
	return all, each(in, func(data []byte) error {
		all.Data = append(all.Data, data...)
		return nil
	})
}

func (echo) Chat(_ context.Context, in *notesIn, out *notesOut) error {
	return each(in, func(data []byte) error { return out.Send(&testsvc.Note{Data: data}) })
}

func each(in *notesIn, f func([]byte) error) error {
	for {
		note, err := in.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = f(note.Data())
		}
		if err != nil {
			return err
		}
	}
}

func TestCalls(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	for _, sealed := range []bool{false, true} {
		t.Run(fmt.Sprint("TLS=", sealed), func(t *testing.T) {
			goroutines, held := goleak.IgnoreCurrent(), mem.Held()
			t.Cleanup(func() {
				testutil.Eventually(t, "goroutines and buffers to be freed", func() bool { return mem.Held() <= held && goleak.Find(goroutines) == nil })
			})
			withUnix := rpc.Transports(unixTransport{})
			serving, dialling := []rpc.ServerOption{withUnix}, []rpc.DialOption{withUnix}
			if sealed {
				serving, dialling = append(serving, rpc.TLS(serverTLS)), append(dialling, rpc.TLS(clientTLS))
			}
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			server := rpc.NewServer(serving...)
			testsvc.RegisterNotesServer(server, echo{})
			go func() { _ = server.Serve(listener) }()
			defer server.Close()
			conn, err := rpc.Dial(t.Context(), "unix://"+listener.Addr().String(), dialling...)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if info := conn.Info(); info.Transport != "unix" || info.Sealed != sealed {
				t.Errorf("the connection is %v", info)
			}
			var callers sync.WaitGroup
			defer callers.Wait()
			for kind, call := range kinds(t.Context(), testsvc.NewNotesClient(conn)) {
				callers.Go(func() {
					for _, size := range []int{0, 1, maxRecord - 100, maxRecord, maxChunk - 100, maxChunk, 1 << 20, 9 << 20} {
						data := testutil.Pattern(size, size)
						if reply, err := call(&testsvc.Note{Data: data}); err != nil || !bytes.Equal(reply.Data(), data) {
							t.Errorf("%s of %d bytes failed, or changed them: %v", kind, size, err)
						}
					}
				})
			}
		})
	}
}

// kinds has a function for each kind of call, which sends one note and receives one.
func kinds(ctx context.Context, c *testsvc.NotesClient) map[string]func(*testsvc.Note) (testsvc.NoteView, error) {
	var none testsvc.NoteView
	last := func(recv func() (testsvc.NoteView, error)) (testsvc.NoteView, error) {
		reply, err := recv()
		if _, end := recv(); !errors.Is(end, io.EOF) {
			return none, errors.Join(err, end, errors.New("the stream did not end"))
		}
		return reply, err
	}
	return map[string]func(*testsvc.Note) (testsvc.NoteView, error){
		"a unary call": func(note *testsvc.Note) (testsvc.NoteView, error) { return c.Unary(ctx, note) },
		"a download": func(note *testsvc.Note) (testsvc.NoteView, error) {
			call, err := c.Download(ctx, note)
			if err != nil {
				return none, err
			}
			return last(call.Recv)
		},
		"an upload": func(note *testsvc.Note) (testsvc.NoteView, error) {
			call, err := c.Upload(ctx)
			if err != nil {
				return none, err
			}
			_ = call.Send(note) // the reply says why it failed
			return call.CloseAndRecv()
		},
		"a chat": func(note *testsvc.Note) (testsvc.NoteView, error) {
			call, err := c.Chat(ctx)
			if err != nil {
				return none, err
			}
			_, _ = call.Send(note), call.CloseSend()
			return last(call.Recv)
		},
	}
}
