package gen_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first random schema to generate code for")
	schemas   = flag.Uint64("schemas", 6, "how many random schemas to generate code for")
)

// passThrough is a program that takes, for each package, a list of messages. It
// prints each as generated code sees it, and builds it again in two ways.
const passThrough = `package program

	import (
		"bytes"
		"encoding/json"
		"os"

		"github.com/verbatim-rpc/verbatim/serde"
		%s
	)

	type result struct{ Printed, Unpacked, Forwarded [][]byte }

	func pass[M serde.Message, V interface{ serde.View; serde.Message; Unpack() M; Forward() M }](inputs [][]byte, verify func([]byte) (V, error)) (r result) {
		for _, buf := range inputs {
			v := must(verify(buf))
			var printed bytes.Buffer
			must(0, v.VerbatimType().WriteIndentedJSON(&printed, serde.Table(v)))
			r.Printed = append(r.Printed, bytes.TrimSpace(printed.Bytes()))
			unpacked := must(serde.Marshal(v.Unpack()))
			if !bytes.Equal(must(serde.Marshal(v.Forward())), must(serde.Marshal(v))) {
				panic("an unchanged struct was encoded again")
			}
			// A table that is not the root of its buffer is forwarded field by field.
			_, pos := serde.Table(v).Position()
			rootless := append(make([]byte, 4), buf[4:]...)
			forwarded := must(serde.Marshal(must(serde.FromUpstream[V](struct{ Bytes []byte; Pos uint32 }{rootless, pos}))))
			must(verify(unpacked))
			must(verify(forwarded))
			r.Unpacked, r.Forwarded = append(r.Unpacked, unpacked), append(r.Forwarded, forwarded)
		}
		return r
	}

	func Main() {
		var in [][][]byte
		must(0, json.Unmarshal(must(os.ReadFile("in.json")), &in))
		os.Stdout.Write(must(json.Marshal([]result{
			%s
		})))
	}`

func testRandomSchemas(t *testing.T, m *module) {
	flatctest.Require(t)
	var folders []flatctest.Folder
	var inputs [][][]byte
	var imports, calls string
	for i := range *schemas {
		sample, pkg := flatctest.NewSample(*firstSeed+i), fmt.Sprint("seed", *firstSeed+i)
		flatc := sample.Folder(t)
		m.write(t, pkg, mustGenerate(t, flatc.Schema, pkg)...)
		var texts [][]byte
		for range 20 {
			texts = append(texts, []byte(sample.Message()))
		}
		folders, inputs = append(folders, flatc), append(inputs, flatc.Encode(texts...))
		imports += fmt.Sprintf("%q\n", "user/"+pkg)
		calls += fmt.Sprintf("pass(in[%d], %s.VerifyTable0),\n", i, pkg)
	}
	in, err := json.Marshal(inputs)
	if err == nil {
		err = os.WriteFile(filepath.Join(m.dir, "in.json"), in, 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
	var results []struct{ Printed, Unpacked, Forwarded [][]byte }
	if err := json.Unmarshal([]byte(m.run(t, fmt.Sprintf(passThrough, imports, calls))), &results); err != nil {
		t.Fatal(err)
	}
	for i, flatc := range folders {
		r, want := results[i], flatc.Decode(inputs[i]...)
		for how, got := range map[string][][]byte{"printed": r.Printed, "unpacked": flatc.Decode(r.Unpacked...), "forwarded": flatc.Decode(r.Forwarded...)} {
			for j := range want {
				if d := flatctest.Difference(got[j], want[j]); d != "" {
					t.Fatalf("-seed %d -schemas 1: message %d differs when %s, %s", *firstSeed+uint64(i), j, how, d)
				}
			}
		}
	}
}

func testTypesThatFlatcGenerates(t *testing.T, m *module) {
	const path = "../../../examples/kvstore/kv/kv.fbs"
	flatctest.Run(t, "--go", "--gen-object-api", "-o", filepath.Join(m.dir, "theirs"), path)
	got := m.run(t, `package program

		import (
			"fmt"

			flatbuffers "github.com/google/flatbuffers/go"
			"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
			"github.com/verbatim-rpc/verbatim/serde"
			theirs "user/theirs/kv"
		)

		func Main() {
			b := flatbuffers.NewBuilder(0)
			b.Finish((&theirs.PutRequestT{Key: "a", Value: []byte{1}}).Pack(b))
			req, err := serde.FromUpstream[kv.PutRequestView](theirs.GetRootAsPutRequest(b.FinishedBytes(), 0).Table())
			segments, _ := new(serde.Builder).Build(req)
			fmt.Println(req, err, &segments[0][0] == &b.FinishedBytes()[0])

			buf, _ := serde.Marshal(&kv.Event{Key: "b", Version: 2})
			view, _ := kv.VerifyEvent(buf)
			var event theirs.Event
			buf, pos := serde.Table(view).Position()
			event.Init(buf, flatbuffers.UOffsetT(pos))
			fmt.Println(*event.UnPack())
		}`)
	if want := "{\"key\":\"a\",\"value\":[1]} <nil> true\n{b [] 2}\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
