package serde_test

import (
	"bytes"
	"encoding/binary"
	"flag"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

var cpp = flag.Bool("cpp", false, "compile upstream's verifier with c++, and compare ours with it")

func output(t *testing.T, stdin []byte, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return strings.TrimSpace(string(out))
}

func TestVerifierAgreesWithCpp(t *testing.T) {
	if !*cpp {
		t.Skip("give -cpp to compile the C++ verifier")
	}
	dir := t.TempDir()
	// The C++ for a table whose key is a struct does not compile.
	src := bytes.Replace(readFile(t, "internal/fixture", "fixture.fbs"), []byte("Range (key)"), []byte("Range"), 1)
	flatctest.Run(t, "--cpp", "-o", dir, writeFile(t, dir, "fixture.fbs", src))
	headers := filepath.Join(output(t, nil, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/google/flatbuffers"), "include")
	program := filepath.Join(dir, "verify")
	output(t, nil, "c++", "-std=c++17", "-DNDEBUG", "-I", headers, "-I", dir, "-o", program, "testdata/verify.cpp")

	plain := extra(t)
	plain.Flex = nil
	var damaged [][]byte
	for _, buf := range append(corpus(t), marshal(t, plain)) {
		for i, old := range buf {
			damaged = append(damaged, buf[:i])
			for _, b := range []byte{0, 1, 2, 3, 4, 5, 6, old + 1, old - 1, old + 2, old + 4, old - 4, old + 8, old ^ 0x80, 0xff} {
				damaged = append(damaged, slices.Concat(buf[:i], []byte{b}, buf[i+1:]))
			}
		}
	}
	var in []byte
	for _, buf := range damaged {
		in = append(binary.NativeEndian.AppendUint32(in, uint32(len(buf))), buf...)
	}
	verdicts, accepted := output(t, in, program), 0
	for i, buf := range damaged {
		for j, typ := range []*serde.Type{fixture.TypeOfAll, fixture.TypeOfExtra} {
			table, err := typ.Verify(buf)
			theirs := verdicts[2*i+j] == '1'
			if theirs {
				accepted++
			}
			switch {
			case theirs == (err == nil):
			case theirs && strings.Contains(err.Error(), "]: offset at byte") && strings.HasSuffix(err.Error(), "refers to itself"):
				// C++ overlooks this in a vector, though not in a table.
			case !theirs && bytes.Contains(typ.AppendJSON(nil, table), []byte(`"flex"`)):
				// Only C++ looks inside FlexBuffers.
			default:
				t.Errorf("as %s, C++ says %v and we say %v of %x", typ.Name, theirs, err, buf)
			}
		}
	}
	t.Logf("C++ accepted %d of %d", accepted, len(verdicts))
}
