package main

import (
	"context"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// describing returns a server whose reflection service gives src as its only schema. The type of
// the reply is internal to that service's package.
func describing(t *testing.T, src string) *rpctest.Server {
	srv := rpctest.NewServer(t, rpc.InterceptUnary(func(ctx context.Context, m *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		reply, err := next(ctx, req)
		if strings.HasSuffix(m.Name, ".Reflection/List") {
			services := reflect.ValueOf(reply).Elem().FieldByName("Services")
			services.SetLen(1)
			services.Index(0).Elem().FieldByName("Schema").SetString(src)
		}
		return reply, err
	}))
	reflection.Register(srv)
	return srv
}

func TestCallRefusesHarmfulSchemas(t *testing.T) {
	for src, want := range map[string]string{
		`include "` + notesSchema + `";`:                "cannot find the included file",
		"namespace " + strings.Repeat("a.", 999) + "a;": "more than 255 characters",
		strings.Repeat(" ", 4<<20+1):                    "exceed 4 MiB",
	} {
		srv := describing(t, src)
		if got := toolOutput(t, "", "call", srv.Target("tcp")); !strings.Contains(got, want) {
			t.Errorf("got %q, want an error with %q", got, want)
		}
	}
}

type bulkyServer struct {
	testsvc.UnimplementedNotesServer
}

func (bulkyServer) Unary(context.Context, testsvc.NoteView) (*testsvc.Note, error) {
	return &testsvc.Note{Data: make([]byte, 1<<20)}, nil
}

// fullDisk fails every write, and records their sizes.
type fullDisk []int

var errFull = errors.New("the disk is full")

func (d *fullDisk) Write(p []byte) (int, error) {
	*d = append(*d, len(p))
	return 0, errFull
}

// A schema can make each byte of a reply print as hundreds.
func TestCallPrintsInPieces(t *testing.T) {
	srv := describing(t, `namespace testsvc; enum E : ubyte { `+strings.Repeat("x", 255)+` }
		table Note { id: ulong; text: string; data: [E]; } rpc_service Notes { Unary(Note): Note; }`)
	testsvc.RegisterNotesServer(srv, bulkyServer{})
	var disk fullDisk
	if err := runTool(t, nil, &disk, "call", srv.Target("tcp"), "Unary"); !errors.Is(err, errFull) || len(disk) != 1 || disk[0] > 1<<20 {
		t.Errorf("got %v after writes of %v bytes", err, disk)
	}
}

// idleInput ends a context when it is read, and then blocks as a terminal does.
type idleInput struct {
	interrupt func()
	closed    <-chan struct{}
}

func (in idleInput) Read([]byte) (int, error) {
	in.interrupt()
	<-in.closed
	return 0, io.ErrClosedPipe
}

func TestSignalEndsTheWaitForInput(t *testing.T) {
	for _, args := range [][]string{
		{"decode", "--root", "Note"}, {"encode", "--root", "Note"}, {"call", serveNotes(t).Target("tcp"), "Unary", "-"},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		cmd := newRootCommand()
		cmd.SetIn(idleInput{cancel, t.Context().Done()})
		cmd.SetArgs(append(args, "--schema", notesSchema))
		if err := cmd.ExecuteContext(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", args[0], err)
		}
	}
}
