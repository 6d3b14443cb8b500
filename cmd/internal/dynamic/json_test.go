package dynamic_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/dynamic"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

const thingSchema = `
	enum Color : ubyte (bit_flags) { Red, Green, Blue = 7 }
	struct Pair { a: byte (key); b: [double:2]; }
	struct Row { pairs: [Pair:1] (key); on: bool; }
	table Named { name: string (key); }
	table Ranked { rank: float = 2 (key); }
	table Placed { row: Row (key); }
	union Part { Thing, Pair, Text: string }
	table Thing {
		n: short = 5; u: ulong; f: float; d: double = null; ratio: float = nan; b: bool; s: string; color: Color;
		id: uint (hash: "fnv1a_32"); ids: [long] (hash: "fnv1_64");
		pair: Pair; next: Thing; part: Part; other: Part; parts: [Part];
		bytes: [ubyte] (force_align: 16); strings: [string]; pairs: [Pair]; rows: [Row];
		named: [Named]; ranked: [Ranked]; placed: [Placed];
		inner: [ubyte] (nested_flatbuffer: "Thing"); flex: [ubyte] (flexbuffer);
		data: [ubyte] (payload); after: string;
	}
	root_type Thing;
	attribute "payload";
	namespace a; enum Level : int { Low = -1, High = 40000 } enum Twin : byte { One = 1 }
	namespace b; enum Twin : byte { Two = 2 }`

// A root is a message's table, with the rest of its schema.
type root struct {
	*serde.Type
	types *dynamic.Types
}

func rootOf(s *schema.Schema) root {
	types := &dynamic.Types{Schema: s, Deprecated: true}
	return root{types.Table(s.Files[len(s.Files)-1].Root), types}
}

func thingType(t testing.TB) root {
	s, err := schema.Loader{ReadFile: func(string) ([]byte, error) { return []byte(thingSchema), nil }}.Load("thing.fbs")
	if err != nil {
		t.Fatal(err)
	}
	return rootOf(s)
}

// encode returns the message that JSON describes, which must verify.
func encode(t testing.TB, typ root, json []byte) (serde.Table, []byte, error) {
	t.Helper()
	m, err := typ.types.FromJSON(typ.Type, "m.json", json)
	if err != nil {
		return serde.Table{}, nil, err
	}
	buf, err := serde.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	table, err := typ.Verify(buf)
	if err != nil {
		t.Fatal(err)
	}
	return table, buf, nil
}

var forms = map[string]string{
	"\ufeff{ // a\r\n n: 0x10, /* b */ 's': 'é\\u00e9\\ud83d\\ude00\\x41\\/', }\r": `{"n":16,"s":"éé😀A/"}`,

	`{"$schema": "x", "n": 5, "u": "18446744073709551615", "d": 0, "s": null}`: `{"u":18446744073709551615,"d":0}`,
	`{n: -010, f: -inf, d: "nan", b: 1, color: "Blue Red"}`:                    `{"n":-10,"f":"-inf","d":"nan","b":true,"color":"Red Blue"}`,
	`{ratio: nan, part_type: Text, parts_type: [9], parts: [null]}`:            `{"ratio":"nan","part_type":"Text","parts_type":[9],"parts":[null]}`,
	`{n: "Level.Low", u: "Color.Blue b.Twin.Two"}`:                             `{"n":-1,"u":130}`,
	`{n: -12.0, bytes: [1.00]}`:                                                `{"n":-12,"bytes":[1]}`,
	"\xff\xfe{\x00s\x00:\x00'\x00\xe9\x00'\x00}\x00\r\x00\n\x00":               `{"s":"é"}`,
	`{id: "a", ids: [7, ""]}`:                                                  `{"id":3826002220,"ids":[7,-3750763034362894779]}`,
	`{pair: [1, [0x1p-1, .5e1]], s: ""}`:                                       `{"s":"","pair":{"a":1,"b":[0.5,5]}}`,
	`{part: {n: 1}, n: 2, part_type: Thing}`:                                   `{"n":2,"part_type":"Thing","part":{"n":1}}`,
	`{part_type: Text, part: "a", other: "b"}`:                                 `{"part_type":"Text","part":"a","other_type":"Text","other":"b"}`,
	`{parts: [null, [1, [2, 3]]], parts_type: [0, 2]}`:                         `{"parts_type":["NONE","Pair"],"parts":[null,{"a":1,"b":[2,3]}]}`,
	`{pairs: [[1, [0, 0]], [-1, [0, 0]]]}`:                                     `{"pairs":[{"a":-1,"b":[0,0]},{"a":1,"b":[0,0]}]}`,
	`{named: [["b"], ["a"]], ranked: [[3], {}, [-1]]}`:                         `{"named":[{"name":"a"},{"name":"b"}],"ranked":[{"rank":-1},{"rank":2},{"rank":3}]}`,
	`{placed: [{}, [[[[-1, [0, 0]]], true]]]}`:                                 `{"placed":[{"row":{"pairs":[{"a":-1,"b":[0,0]}],"on":true}},{}]}`,
	`{rows: [[[[1, [0, 0]]], 0]], strings: [""]}`:                              `{"strings":[""],"rows":[{"pairs":[{"a":1,"b":[0,0]}],"on":false}]}`,
	`{inner: {inner: {bytes: [1]}}, next: {}}`:                                 `{"next":{},"inner":{"inner":{"bytes":[1]}}}`,
	`{flex: 100000000000000000000.5}`:                                          `{"flex":100000000000000000000.0}`,
	`{flex: {b: [1.0, -2, null, true], a: "s", c: {}}}`:                        `{"flex":{"a":"s","b":[1.0,-2,null,true],"c":{}}}`,
}

func TestFormsOfJSON(t *testing.T) {
	typ := thingType(t)
	for json, want := range forms {
		table, _, err := encode(t, typ, []byte(json))
		if got := typ.AppendJSON(nil, table); err != nil || string(got) != want {
			t.Errorf("%s\n\tgot  %s, %v\n\twant %s", json, got, err, want)
		}
	}
}

// In each, ‸ marks where the error must point.
var defects = []struct{ json, want string }{
	{"‸", "expected a value, found the end of the input"},
	{"{} ‸{}", "nothing after the message"},
	{"{\r\n s: \"é\" ‸n: 1}", `expected "," or "}", found 'n'`},
	{"{n ‸1}", `expected ":"`},
	{"{‸/* n", "comment is not closed"},
	{`{s: ‸"a`, "string is not closed"},
	{`{s: "‸\q"}`, "invalid escape"},
	{`{s: "‸\ud83d"}`, "half of a surrogate pair"},
	{"{s: ‸\"\xe9\"}", "not UTF-8"},
	{"‸[1]", "expected an object for Thing, found an array"},
	{"{named: [{‸title: 1}]}", `Named has no field "title"; it has: name`},
	{"{named: [‸{}]}", "required field name of Named is missing"},
	{"{n: 1, ‸n: 1}", "given twice"},
	{"{n: ‸32768}", "holds -32768 to 32767"},
	{"{u: ‸-1}", "holds 0 to 18446744073709551615"},
	{"{u: ‸18446744073709551616}", "out of range"},
	{`{n: ‸"Level.High"}`, "out of range"},
	{`{u: ‸"Level.Low"}`, "out of range"},
	{`{n: ‸"Level."}`, "it has: Low, High"},
	{`{n: ‸"Twin.One"}`, "names 2 enums"},
	{`{n: ‸"Color.Red Green"}`, `"Green" names 0 enums`},
	{"{f: ‸1_0}", "expected a number"},
	{"{n: ‸1.5}", "expected an integer, found 1.5"},
	{"{n: ‸1.0e1}", "expected an integer"},
	{"{f: ‸1e39}", "does not fit"},
	{"{f: ‸[]}", "expected a number, found an array"},
	{"{b: ‸yes}", "expected true or false"},
	{"{s: ‸1}", "expected a string"},
	{`{bytes: ‸"AQI="}`, "expected an array"},
	{"{color: ‸Pink}", "it has: Red, Green, Blue"},
	{"{pair: ‸{a: 1}}", "the field b of Pair is missing"},
	{"{pair: {a: 1, b: ‸[1]}}", "must have 2 elements, not 1"},
	{"{part: ‸{}}", "needs part_type"},
	{"{part_type: ‸NONE, part: {}}", "no member of Part"},
	{"{part_type: ‸Pair}", "Pair is a struct, so part_type needs part"},
	{"{parts_type: ‸[]}", "needs parts"},
	{"{parts_type: [1], parts: ‸[]}", "has 0 values and parts_type has 1 tags"},
	{"{flex: ‸18446744073709551616}", "does not fit in a FlexBuffer"},
	{"{flex: [‸-9223372036854775809]}", "does not fit in a FlexBuffer"},
	{"{inner: ‸[4, 0, 0, 0]}", "write it as an object for Thing"},
	{"{flex: {a: 1, ‸a: 2}}", "given twice"},
	{strings.Repeat("{inner:", 64) + "‸{}" + strings.Repeat("}", 64), "tables nest more than 64 deep"},
	{strings.Repeat("[", 257) + "‸[", "values nest more than 256 deep"},
}

func TestErrorsGivePlaceAndCause(t *testing.T) {
	typ := thingType(t)
	for _, test := range defects {
		before, after, _ := strings.Cut(test.json, "‸")
		lines := strings.Split(before, "\n")
		place := fmt.Sprintf("m.json:%d:%d: ", len(lines), 1+len([]rune(lines[len(lines)-1])))
		if _, _, err := encode(t, typ, []byte(before+after)); err == nil || !strings.HasPrefix(err.Error(), place) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s\n\tgot  %v\n\twant %s... %s", test.json, err, place, test.want)
		}
	}
}

func TestPayloadEndsItsMessage(t *testing.T) {
	typ := thingType(t)
	m, err := typ.types.FromJSON(typ.Type, "m.json", []byte(`{after: "a", data: [`+strings.Repeat("7,", 600)+"]}"))
	if err != nil {
		t.Fatal(err)
	}
	var b serde.Builder
	segments, err := b.Build(m)
	if err != nil || len(segments) != 2 || b.Payloads() != 1 || len(segments[1]) != 600 || !typ.HasPayload {
		t.Fatalf("got %d segments, %d payloads and %v", len(segments), b.Payloads(), err)
	}
	if _, ok := typ.VerifyInParts([]serde.Part{{Before: segments[0], Size: 600, Data: segments[1]}}); !ok {
		t.Error("the parts do not verify")
	}
}

func TestStreamSplitsValues(t *testing.T) {
	typ := thingType(t)
	const start = "{s: '}\\''}{ /*/ } */ n: 1 }\r\n// {\n{ s: \"/*\\\\\" }"
	const values = `{"s":"}'"}{"n":1}{"s":"/*\\"}`
	for rest, want := range map[string]string{
		"\n/* end */ ":   "",
		" {n: x} {n: 2}": "in:3:19: expected an integer, found x",
		"\n{n: 2":        `in:4:6: expected "," or "}", found the end of the input`,
	} {
		var got []byte
		for m, err := range typ.types.Stream(typ.Type, "in", strings.NewReader(start+rest)) {
			if err != nil {
				got = append(got, err.Error()...)
				continue
			}
			buf, _ := serde.Marshal(m)
			table, _ := typ.Verify(buf)
			got = typ.AppendJSON(got, table)
		}
		if string(got) != values+want {
			t.Errorf("got  %s\nwant %s", got, values+want)
		}
	}
}

// FuzzFromJSON checks that any text gives an error with a place, or a message
// that verifies and prints as JSON that means the same.
func FuzzFromJSON(f *testing.F) {
	for json := range forms {
		f.Add([]byte(json))
	}
	for _, test := range defects {
		f.Add([]byte(strings.Replace(test.json, "‸", "", 1)))
	}
	typ := thingType(f)
	f.Fuzz(func(t *testing.T, json []byte) {
		table, _, err := encode(t, typ, json)
		var streamed []error
		for _, err := range typ.types.Stream(typ.Type, "m.json", bytes.NewReader(json)) {
			streamed = append(streamed, err)
		}
		if err == nil && (len(streamed) != 1 || streamed[0] != nil) {
			t.Fatalf("as a stream, one message gives %v", streamed)
		}
		if err != nil {
			if e, ok := errors.AsType[*schema.Error](err); !ok || e.Pos.Line < 1 || e.Pos.Column < 1 {
				t.Fatalf("the error has no place: %v", err)
			}
			return
		}
		want := typ.AppendJSON(nil, table)
		texts := [][]byte{want}
		if _, err := typ.CheckJSON(table); err == nil { // it may name a member that the union lacks
			texts = append(texts, flatctest.Print(t, typ.Type, table))
		}
		for _, printed := range texts {
			again, _, err := encode(t, typ, printed)
			if got := typ.AppendJSON(nil, again); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%s reads back as %s, %v", printed, got, err)
			}
		}
	})
}
