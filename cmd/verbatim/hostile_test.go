package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/reflectsvc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// describer is a reflection service that gives its own text as the schema.
type describer string

func (d describer) List(context.Context, reflectsvc.ListRequestView) (*reflectsvc.ListReply, error) {
	return &reflectsvc.ListReply{Services: []*reflectsvc.Service{{Name: "S", Schema: string(d)}}}, nil
}

func TestCallRefusesHarmfulSchemas(t *testing.T) {
	for src, want := range map[string]string{
		`include "` + notesSchema + `";`:                "cannot find the included file",
		"namespace " + strings.Repeat("a.", 999) + "a;": "more than 255 characters",
		strings.Repeat(" ", 4<<20+1):                    "exceed 4 MiB",
	} {
		srv := rpctest.NewServer(t)
		reflectsvc.RegisterReflectionServer(srv, describer(src))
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
	srv := rpctest.NewServer(t)
	testsvc.RegisterNotesServer(srv, bulkyServer{})
	reflectsvc.RegisterReflectionServer(srv, describer(`namespace testsvc; enum E : ubyte { `+strings.Repeat("x", 255)+` }
		table Note { id: ulong; text: string; data: [E]; } rpc_service Notes { Unary(Note): Note; }`))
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
