package invoke

import (
	"maps"
	"os"
	"reflect"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/dynamic"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

func parse(t *testing.T, src string) *schema.File {
	t.Helper()
	s, err := schema.Loader{ReadFile: func(string) ([]byte, error) { return []byte(src), nil }}.Load("a.fbs")
	if err != nil {
		t.Fatalf("%v in\n%s", err, src)
	}
	return s.Files[0]
}

func TestListDescribesWhatIsServed(t *testing.T) {
	srv := rpctest.NewServer(t)
	reflection.Register(srv)
	testsvc.RegisterNotesServer(srv, testsvc.UnimplementedNotesServer{})
	var types dynamic.Types
	var got []*rpc.Method
	for _, m := range parse(t, reflected(t, srv, "testsvc.Notes")).Services[0].Methods {
		got = append(got, &rpc.Method{
			Name: "/testsvc.Notes/" + m.Name, ClientStreams: m.ClientStreams, ServerStreams: m.ServerStreams,
			Request: types.Table(m.Request), Reply: types.Table(m.Reply),
		})
	}
	if !reflect.DeepEqual(got, srv.Methods()[:4]) {
		t.Errorf("the methods differ from those of\n%s", reflected(t, srv, "testsvc.Notes"))
	}
}

// A listing is a server that claims to have these methods.
type listing struct {
	rpc.Registrar
	methods []*rpc.Method
}

func (l listing) Methods() []*rpc.Method { return l.methods }

// written returns the schema that is written for a method on the root type of src.
func written(t *testing.T, src string) (string, *serde.Type) {
	root := new(dynamic.Types).Table(parse(t, src).Root)
	srv := rpctest.NewServer(t)
	defer srv.Close()
	reflection.Register(listing{srv, []*rpc.Method{{Name: "/S/M", Request: root, Reply: root}}})
	return reflected(t, srv, "S"), root
}

// reflected returns the schema that a server gives for one of its services.
func reflected(t *testing.T, srv *rpctest.Server, service string) string {
	schemas, err := reflection.Schemas(t.Context(), srv.Dial("tcp"))
	if err != nil {
		t.Fatal(err)
	}
	text, ok := maps.Collect(schemas)[service]
	if !ok {
		t.Fatalf("the server does not list %s", service)
	}
	return text
}

const attributed = `attribute "payload"; struct S { h: uint (key, hash: "fnv1_32"); }
	table T { s: S; data: [ubyte] (payload); bell: string = "\x07\"é"; } root_type T;`

func TestHiddenNamesakesKeepTheirMeaning(t *testing.T) {
	text, _ := written(t, `
		table T { outer: int; } table T_ {} enum E : int { Outer }
		namespace a; table U { t: T; e: E; } table T { inner: int; } enum E : byte { Inner }
		table Root { t: T; e: E; u: U; other: T_; } root_type Root;`)
	root := parse(t, text).Services[0].Methods[0].Request
	for i, owner := range []*schema.Table{root, root.Fields[2].Type.Table} {
		got := owner.Fields[0].Type.Table.Fields[0].Name + owner.Fields[1].Type.Enum.Values[0].Name
		if want := []string{"innerInner", "outerOuter"}[i]; got != want {
			t.Errorf("%s has %s, want %s, in\n%s", owner.Name, got, want, text)
		}
	}
}

func TestSchemasSurviveBeingWritten(t *testing.T) {
	sources := []string{attributed, `
		union U : long { A: a.T = -1 } enum E : ulong { Max = 0xffffffffffffffff }
		namespace a; table T { old: U (deprecated); deprecated_0: [U]; e: E = Max; z: float = -0.0; s: string = "\x01\xff"; } root_type T;`}
	for seed := range uint64(200) {
		sources = append(sources, flatctest.NewSample(seed).Schema)
	}
	for _, src := range sources {
		text, want := written(t, src)
		if got := new(dynamic.Types).Table(parse(t, text).Services[0].Methods[0].Request); !reflect.DeepEqual(got, want) {
			t.Fatalf("this schema\n%s\nbecame\n%s", src, text)
		}
	}
}

func TestFlatcReadsWrittenSchemas(t *testing.T) {
	samples := []*flatctest.Sample{{Schema: attributed}}
	for seed := range uint64(10) {
		samples = append(samples, flatctest.NewSample(seed))
	}
	for _, sample := range samples {
		path := sample.Folder(t).Schema
		text, _ := written(t, sample.Schema)
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		flatctest.Run(t, "--binary", "--schema", "-o", t.TempDir(), path)
	}
}
