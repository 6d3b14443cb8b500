package flatctest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/serde"
)

// A Folder holds one schema, and has flatc convert messages of its root type.
type Folder struct {
	t testing.TB
	// Schema is the path of the schema.
	Schema string
	// Flags are given to flatc.
	Flags []string
}

// NewFolder returns a Folder for the schema at a path.
func NewFolder(t testing.TB, schema string, flags ...string) Folder {
	Require(t)
	return Folder{t, schema, flags}
}

// Folder writes the sample's schema to a temporary folder.
func (s *Sample) Folder(t testing.TB) Folder {
	path := filepath.Join(t.TempDir(), "sample.fbs")
	if err := os.WriteFile(path, []byte(s.Schema), 0o666); err != nil {
		t.Fatal(err)
	}
	return NewFolder(t, path)
}

// Encode returns the binary that flatc makes of each JSON text.
func (f Folder) Encode(texts ...[]byte) [][]byte {
	f.t.Helper()
	return f.convert(texts, ".json", "--binary", f.Schema)
}

// nonFinite matches the lines on which flatc prints what is not JSON.
var nonFinite = regexp.MustCompile(`(?m)^( *(?:"\w+": )?)(nan|-?inf)(,?)$`)

// Decode returns the JSON that flatc makes of each binary, with quotes around
// nan and inf, and without the final newline.
func (f Folder) Decode(binaries ...[]byte) [][]byte {
	f.t.Helper()
	texts := f.convert(binaries, ".in", "--json", "--strict-json", "--raw-binary", f.Schema, "--")
	for i, text := range texts {
		texts[i] = nonFinite.ReplaceAll([]byte(strings.TrimSuffix(string(text), "\n")), []byte(`$1"$2"$3`))
	}
	return texts
}

func (f Folder) convert(inputs [][]byte, extension string, args ...string) (outputs [][]byte) {
	f.t.Helper()
	in, out := f.t.TempDir(), f.t.TempDir()
	args = append(append([]string{"-o", out}, f.Flags...), args...)
	for i, input := range inputs {
		path := filepath.Join(in, fmt.Sprintf("%06d%s", i, extension))
		if err := os.WriteFile(path, input, 0o666); err != nil {
			f.t.Fatal(err)
		}
		args = append(args, path)
	}
	Run(f.t, args...)
	entries, err := os.ReadDir(out)
	if err != nil || len(entries) != len(inputs) {
		f.t.Fatalf("flatc wrote %d files for %d: %v", len(entries), len(inputs), err)
	}
	for _, entry := range entries {
		output, err := os.ReadFile(filepath.Join(out, entry.Name()))
		if err != nil {
			f.t.Fatal(err)
		}
		outputs = append(outputs, output)
	}
	return outputs
}

// Print returns what [Folder.Decode] should, as Verbatim prints it.
func Print(t testing.TB, typ *serde.Type, v serde.Table) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := typ.WriteIndentedJSON(&out, v); err != nil {
		t.Fatal(err)
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Difference shows where two texts first differ, or is empty if they do not.
func Difference(got, want []byte) string {
	if string(got) == string(want) {
		return ""
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	const context = 150
	around := func(s []byte) []byte { return s[max(i-context, 0):min(i+context, len(s))] }
	return fmt.Sprintf("at byte %d, got\n%s\nwant\n%s", i, around(got), around(want))
}
