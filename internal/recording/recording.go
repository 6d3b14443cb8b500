// Package recording pins the wire format. Its testdata holds the bytes that version 2
// wrote at each layer, and tests check both directions: today's code must read them
// with the meaning that they had, and write what version 2 can read.
//
// If a test of a released version's recordings fails, the code has stopped talking to that
// release: mend the code, or raise the version. Until its release, this records version 2:
//
//	go test ./test/wiretest ./rpc/internal/group ./transports/{ud,mcast,internal/feed,internal/test/packettest} -run Wire -record
package recording

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
)

var record = flag.Bool("record", false, "write the recordings of the wire format; never those of a released version")

// An Entry is some bytes, and what they are.
type Entry struct {
	Label string
	Bytes []byte
}

// Entries returns the entries of a recording. With -record, it first writes those
// that live returns.
func Entries(t *testing.T, name string, live func() []Entry) []Entry {
	t.Helper()
	if *record {
		save(t, name, live())
	}
	text, err := os.ReadFile(pathOf(t, name))
	if err != nil {
		t.Fatal(err)
	}
	entries, err := parse(string(text))
	if err != nil {
		t.Fatalf("the recording %s: %v", name, err)
	}
	return entries
}

func save(t *testing.T, name string, entries []Entry) {
	if t.Failed() {
		t.FailNow()
	}
	if err := os.WriteFile(pathOf(t, name), format(entries), 0o600); err != nil {
		t.Fatal(err)
	}
}

// pathOf finds a recording from the directory of any package.
func pathOf(t *testing.T, name string) string {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, "internal", "recording", "testdata", "v2", name+".txt")
		}
	}
	t.Fatalf("the test runs outside its module: %v", err)
	return ""
}

// Pins are a recording of separate values, each with a label of its own.
type Pins struct {
	t *testing.T
	// entries are those to write with -record, and otherwise those yet to be checked.
	entries []Entry
}

// Open starts on a recording, of which the test must check every entry.
func Open(t *testing.T, name string) *Pins {
	t.Helper()
	p := &Pins{t: t}
	if !*record {
		p.entries = Entries(t, name, nil)
	}
	t.Cleanup(func() {
		if *record {
			save(t, name, p.entries)
		} else if len(p.entries) > 0 && !t.Failed() {
			t.Errorf("%q of the recording %s is no longer checked", p.entries[0].Label, name)
		}
	})
	return p
}

// Recorded returns what version 2 wrote in place of written.
func (p *Pins) Recorded(label string, written []byte) []byte {
	p.t.Helper()
	if *record {
		p.entries = append(p.entries, Entry{label, bytes.Clone(written)})
		return bytes.Clone(written)
	}
	i := slices.IndexFunc(p.entries, func(e Entry) bool { return e.Label == label })
	if i < 0 {
		p.t.Fatalf("%q was not recorded", label)
	}
	recorded := p.entries[i].Bytes
	p.entries = slices.Delete(p.entries, i, i+1)
	return recorded
}

// Bytes is Recorded, and checks that the two are the same.
func (p *Pins) Bytes(label string, written []byte) []byte {
	p.t.Helper()
	recorded := p.Recorded(label, written)
	if !bytes.Equal(written, recorded) {
		p.t.Errorf("%s is written as\n\t%s\nand version 2 has\n\t%s", label, Spell(written), Spell(recorded))
	}
	return recorded
}

// Value checks that v is written as was recorded, and that the recording is read as v.
func Value[T any](p *Pins, label string, v T, written []byte, read func([]byte) T) {
	p.t.Helper()
	if got := read(p.Bytes(label, written)); !reflect.DeepEqual(got, v) {
		p.t.Errorf("%s is read as %+v, and means %+v", label, got, v)
	}
}

// JSON is Value for a JSON object, which may have gained keys. It returns the recording.
func JSON[T any](p *Pins, label string, v T) []byte {
	p.t.Helper()
	written, err := json.Marshal(v)
	if err != nil {
		p.t.Fatal(err)
	}
	recorded := p.Recorded(label, written)
	Covers(p.t, written, recorded)
	var got T
	if err := json.Unmarshal(recorded, &got); err != nil || !reflect.DeepEqual(got, v) {
		p.t.Errorf("%s is read as %+v, and means %+v: %v", label, got, v, err)
	}
	return recorded
}
