package main

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
)

// FuzzFormats takes any bytes for a manifest, which starts as every stored file does, and for an ID.
// What is accepted must be written the same again.
func FuzzFormats(f *testing.F) {
	f.Setenv(roleVariable, "") // or the fuzzer's workers would be chunk stores
	id := idOf([]byte("data"))
	f.Add(manifest{4, []chunk.Id{id, id}}.encode())
	f.Add(header(manifestMagic, formatVersion+1))
	f.Add([]byte(nameOf(id)))
	f.Fuzz(func(t *testing.T, b []byte) {
		switch m, err := decodeManifest(b); {
		case err == nil && !bytes.Equal(m.encode()[headerSize:], b[headerSize:]):
			t.Errorf("it is written again as %x", m.encode())
		case err != nil && !errors.Is(err, errCorrupt) && !errors.Is(err, errNewer):
			t.Errorf("it is neither corrupt nor newer: %v", err)
		}
		if id, err := parseID(string(b)); err == nil && !strings.EqualFold(nameOf(id), string(b)) {
			t.Errorf("it is the ID %s", nameOf(id))
		}
	})
}
