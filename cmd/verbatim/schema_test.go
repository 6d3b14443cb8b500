package main

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

const notesSchema = "../../test/testsvc/testsvc.fbs"

func runTool(t *testing.T, stdin io.Reader, out io.Writer, args ...string) error {
	root := newRootCommand()
	root.SetIn(stdin)
	root.SetOut(out)
	root.SetErr(out)
	root.SetArgs(args)
	return root.ExecuteContext(t.Context())
}

// toolOutput returns what a command prints, and then its error.
func toolOutput(t *testing.T, stdin string, args ...string) string {
	var out strings.Builder
	if err := runTool(t, strings.NewReader(stdin), &out, args...); err != nil {
		fmt.Fprint(&out, "error: ", err)
	}
	return out.String()
}

func writeSchema(t *testing.T, src string) string { return writeFile(t, "s.fbs", src) }

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEncodeAndDecode(t *testing.T) {
	lib := writeSchema(t, "namespace lib; table Item { n: int; } namespace lib.v2; table Item {}")
	path := writeFile(t, "box.fbs", `include "s.fbs"; table Box { item: lib.Item; } root_type Box; file_identifier "BOXY";`)
	run := func(stdin string, args ...string) string {
		return toolOutput(t, stdin, append(args, "--schema", path, "-I", filepath.Dir(lib))...)
	}
	const json, printed = "{item: {n: 1}}", "{\n  \"item\": {\n    \"n\": 1\n  }\n}\n"
	plain, prefixed, file := run(json, "encode"), run(json, "encode", "--size-prefixed"), filepath.Join(t.TempDir(), "box.bin")
	for _, test := range [][2]string{
		{plain[4:8], "BOXY"},
		{run(plain, "decode"), printed},
		{run(json, "encode", "-o", file) + run("", "decode", file), printed},
		{run(prefixed+prefixed, "decode", "--size-prefixed"), printed + printed},
		{run(run("{n: 2}", "encode", "--root", "lib.Item"), "decode", "--root", "lib.Item"), "{\n  \"n\": 2\n}\n"},
		{run(strings.Replace(plain, "BOXY", "CART", 1), "decode", "--root", "Box"), printed},
	} {
		if test[0] != test[1] {
			t.Errorf("got %q, want %q", test[0], test[1])
		}
	}
	for _, test := range [][2]string{
		{run(strings.Replace(plain, "BOXY", "CART", 1), "decode"), `lacks the file identifier "BOXY", so it may be no Box; if it is one, give --root Box`},
		{run(prefixed, "decode"), "add --size-prefixed"},
		{run(prefixed+prefixed[:20], "decode", "--size-prefixed"), fmt.Sprint("stdin: message 2, at byte ", len(prefixed))},
		{run(plain[:20], "decode"), "stdin: invalid Box"},
		{run("{itm: 1}", "encode"), `stdin:1:2: Box has no field "itm"; it has: item`},
		{run("{}", "encode", "--root", "Item"), "several tables named Item; give --root one of: lib.Item, lib.v2.Item"},
		{toolOutput(t, "{}", "encode", "--schema", lib), "has no root_type"},
		{toolOutput(t, "{}", "encode", "--schema", writeSchema(t, "")), "defines no table"},
		{toolOutput(t, "{}", "encode"), "--schema"},
	} {
		if !strings.HasPrefix(test[0], "error: ") || !strings.Contains(test[0], test[1]) {
			t.Errorf("got %q, want an error with %q", test[0], test[1])
		}
	}
}

func TestCompatFailsOnlyOnBreakingChanges(t *testing.T) {
	old := writeSchema(t, "table T { a: int; }")
	for _, test := range []struct {
		src, flag, want string
		fails           bool
	}{
		{"table T { a: int; b: int; }", "--strict", "is compatible with", false},
		{"table T { b: int; }", "--strict=false", "warning: T.a was renamed to b", false},
		{"table T { b: int; }", "--strict", "warning: T.a was renamed to b", true},
		{"table T { a: long; }", "--strict=false", "s.fbs:1:11: breaking: T.a changed type from int32 to int64", true},
	} {
		got := toolOutput(t, "", "compat", test.flag, old, writeSchema(t, test.src))
		if !strings.Contains(got, test.want) || strings.HasSuffix(got, "exit status 1") != test.fails {
			t.Errorf("%s gave %q", test.src, got)
		}
	}
	if got := toolOutput(t, "", "compat", writeSchema(t, ""), old); !strings.Contains(got, "nothing to compare") {
		t.Errorf("an empty schema gave %q", got)
	}
}

type noteServer struct{}

func (noteServer) Unary(ctx context.Context, req testsvc.NoteView) (*testsvc.Note, error) {
	if req.Text() == "fail" {
		return nil, status.Error(codes.NotFound, "no such note")
	}
	if req.Text() == "latin" {
		return &testsvc.Note{Text: "caf\xe9"}, nil
	}
	return &testsvc.Note{Id: req.Id() + 1, Text: strings.Join(metadata.ValueFromIncomingContext(ctx, "user"), "+")}, nil
}

func (noteServer) Download(ctx context.Context, req testsvc.NoteView, out *rpc.Sender[*testsvc.Note]) error {
	if req.Text() == "wait" {
		<-ctx.Done()
		return ctx.Err()
	}
	return errors.Join(out.Send(req.Forward()), out.Send(&testsvc.Note{Text: "last"}))
}

func (noteServer) Upload(_ context.Context, in *rpc.Receiver[testsvc.NoteView]) (*testsvc.Note, error) {
	for sum := new(testsvc.Note); ; {
		req, err := in.Recv()
		if errors.Is(err, io.EOF) {
			return sum, nil
		} else if err != nil {
			return nil, err
		}
		sum.Id += req.Id()
	}
}

func (noteServer) Chat(_ context.Context, in *rpc.Receiver[testsvc.NoteView], out *rpc.Sender[*testsvc.Note]) error {
	for {
		req, err := in.Recv()
		if err != nil || req.Text() == "bye" {
			return nil
		}
		if err := out.Send(req.Forward()); err != nil {
			return err
		}
	}
}

func serveNotes(t *testing.T) *rpctest.Server {
	srv := rpctest.NewServer(t)
	testsvc.RegisterNotesServer(srv, noteServer{})
	return srv
}

func TestCall(t *testing.T) {
	srv := serveNotes(t)
	check := func(want, stdin string, args ...string) {
		t.Helper()
		if got := toolOutput(t, stdin, append([]string{"call", srv.Target("tcp")}, args...)...); !strings.HasPrefix(got, want) {
			t.Errorf("%q\n\tgot  %q\n\twant %q", args, got, want)
		}
	}
	check("error: the server does not offer reflection", "")
	check(`{"id":2}`, "", "--schema", notesSchema, "testsvc.Notes/Unary", "{id: 1}")

	reflection.Register(srv)
	check("testsvc.Notes/Chat(stream testsvc.Note): stream testsvc.Note\ntestsvc.Notes/Download(testsvc.Note): stream", "")
	for _, name := range []string{"testsvc.Notes", "notes", "Unary", "/testsvc.Notes/Unary", "testsvc.Notes.Unary"} {
		check("// testsvc.Notes\n\nnamespace testsvc;\n\ntable Note {\n  id: ulong;", "", "--describe", name)
	}
	check("error: there is no service Ntoes; choose from: testsvc.Notes", "", "--describe", "Ntoes")
	check(`{"id":1}`, "", "notes/unary")
	check(`{"id":7}`, "\xff\xfe{\x00i\x00d\x00:\x006\x00}\x00\r\x00\n\x00", "Unary", "-") // UTF-16
	check(`{"id":1,"text":"a+b"}`, "", "Unary", "-H", "User: a", "-H", "user:b")
	check(`{"id":8}`, `{"id": 7}`, "/testsvc.Notes/Unary", "-")
	check("{\"data\":[1]}\n{\"text\":\"last\"}\n", "", "Notes.Download", `{"data": [1]}`)
	check(`{"id":7}`, "{id: 2}\n{id: 4}", "Upload", "{id: 1}", "-")
	check("{}\n", "", "Upload")
	check("{\"id\":1}\n{\"id\":2}\n", "{id: 1} {id: 2}", "Chat")

	check(`{"text":"\xFF"}`, "", "--allow-non-utf8", "Download", `{text: "\xff"}`)
	check("error: the server replied, but the reply cannot be printed: field text of testsvc.Note: a string is not UTF-8", "", "Unary", `{text: "latin"}`)

	check("error: NotFound: no such note", "", "Unary", `{text: "fail"}`)
	for _, limit := range []string{"1ns", "50ms"} { // the first passes before there is a connection
		check("error: DeadlineExceeded", "", "--timeout", limit, "Download", `{text: "wait"}`)
	}
	check(`error: request 1:1:1: expected an object for testsvc.Note, found note.json; write a request as '{"field": 1}', or send a file`, "", "Unary", "note.json")
	check("error: there is no method Unray; choose from: testsvc.Notes/Chat", "", "Unray")
	check("error: testsvc.Notes/Unary takes one request, and was given 2", "", "Unary", "{}", "{}")
	check(`error: request 2:1:2: testsvc.Note has no field "di"`, "", "Chat", "{id: 1}", "{di: 2}")
	check("error: stdin:2:6: expected an integer", "{id: 1}\n{id: x}", "Upload")
}

func TestCapitalsTellMethodsApart(t *testing.T) {
	path := writeSchema(t, "namespace testsvc; table Note { id: ulong; } rpc_service Notes { unary(Note): Note; Unary(Note): Note; Health(Note): Note; List(Note): Note; }")
	target := serveNotes(t).Target("tcp")
	for name, want := range map[string]string{
		"Unary": `{"id":1}`, "unary": "error: Unimplemented", "UNARY": "error: several methods are named UNARY",
		"health": "error: Unimplemented: the server does not offer grpc.health.v1.Health/Check", "list": "error: there is no method list; choose from:",
	} {
		if got := toolOutput(t, "", "call", target, "--schema", path, name); !strings.HasPrefix(got, want) {
			t.Errorf("%s gave %q, want %q", name, got, want)
		}
	}
}

func TestReflectionLeavesTheNameListToTheProgram(t *testing.T) {
	path := writeSchema(t, `namespace verbatim.reflection.v1; table T {} rpc_service Reflection { List(T): T; }
		namespace kv; table T {} rpc_service Store { List(T): T; }`)
	target := serveNotes(t).Target("tcp")
	for name, want := range map[string]string{"List": "/kv.Store/List", "Reflection/List": "/verbatim.reflection.v1.Reflection/List"} {
		if got := toolOutput(t, "", "call", target, "--schema", path, name); !strings.HasPrefix(got, "error: Unimplemented") || !strings.Contains(got, want) {
			t.Errorf("%s gave %q, want a call of %s", name, got, want)
		}
	}
}

func TestCallAndDoctorWithMutualTLS(t *testing.T) {
	authority := certs.New()
	_, config := authority.Mutual()
	srv := rpctest.NewServer(t, rpc.TLS(config))
	testsvc.RegisterNotesServer(srv, noteServer{})
	client := authority.Issue("client")
	key, err := x509.MarshalPKCS8PrivateKey(client.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	file := func(kind string, der []byte) string {
		return writeFile(t, "a.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	call := []string{"call", srv.Target("tcp"), "--schema", notesSchema, "Unary"}
	identity := []string{"--tls-cert", file("CERTIFICATE", client.Certificate[0]), "--tls-key", file("PRIVATE KEY", key)}
	trust := []string{"--tls-ca", file("CERTIFICATE", config.Certificates[0].Certificate[0])}
	if got := toolOutput(t, "", slices.Concat(call, identity, trust)...); got != "{\"id\":1}\n" {
		t.Errorf("got %q", got)
	}
	if got := toolOutput(t, "", slices.Concat(call, identity)...); !strings.Contains(got, "error: ") || !strings.Contains(got, "certificate") {
		t.Errorf("a server that nobody vouches for gave %q", got)
	}
	doctor := []string{"doctor", srv.Target("rc")}
	if got := toolOutput(t, "", slices.Concat(doctor, identity, trust)...); !strings.Contains(got, "sealed") || strings.Contains(got, "error: ") {
		t.Errorf("doctor gave %q", got)
	}
	for _, plain := range [][]string{call, doctor} {
		if got := toolOutput(t, "", plain...); !strings.Contains(got, "error: ") || !strings.Contains(got, "--tls") {
			t.Errorf("without TLS, %s gave %q", plain[0], got)
		}
	}
}

func TestCallAnswersBeforeItsInputEnds(t *testing.T) {
	srv := serveNotes(t)
	stdin, typed := io.Pipe()
	defer typed.Close()
	shown, stdout := io.Pipe()
	done := make(chan error, 1)
	go func() {
		defer stdout.Close()
		defer stdin.Close()
		done <- runTool(t, stdin, stdout, "call", srv.Target("rc"), "--schema", notesSchema, "Chat")
	}()
	fmt.Fprint(typed, "{id: 1}")
	if line, err := bufio.NewReader(shown).ReadString('\n'); line != "{\"id\":1}\n" {
		t.Errorf("got %q and %v", line, err)
	}
	fmt.Fprint(typed, `{text: "bye"}`)
	if err := <-done; err != nil {
		t.Error(err)
	}
}
