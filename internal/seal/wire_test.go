package seal

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/wiretest"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A TLS session cannot be recorded, so this is how its keys are found.
func TestWireExporter(t *testing.T) {
	client, _ := newEnds(t)
	want, err := session().ExportKeyingMaterial("EXPERIMENTAL verbatim seal 1", nil, 64)
	if err != nil || !bytes.Equal(client.sending.secret, want[:32]) || !bytes.Equal(client.hearing.secret, want[32:]) {
		t.Errorf("the secrets are not those of version 1: %v", err)
	}
}

func (r *keyring) fix(secret byte, keySize int) {
	*r = keyring{secret: bytes.Repeat([]byte{secret}, secretSize), keySize: keySize}
}

func TestWireSealing(t *testing.T) {
	p := wiretest.Open(t, "seal")
	for _, keySize := range []int{16, 32} {
		client, server := newEnds(t)
		client.sending.fix('c', keySize)
		server.hearing.fix('c', keySize)
		server.sending.fix('s', keySize)
		client.hearing.fix('s', keySize)
		pass := func(label string, from, to *end, stream transports.StreamID, flags transports.Flags, size int) {
			label = fmt.Sprintf("AES-%d, %s", 8*keySize, label)
			m := from.seal(stream, flags, text(size))
			if m.Header = p.Bytes(label+", header", m.Header); len(m.Body) < 100 {
				m.Body = p.Bytes(label+", body", m.Body)
			} else {
				sum := sha256.Sum256(m.Body) // which makes it the recorded body
				p.Bytes(label+", SHA-256 of the body", sum[:])
			}
			to.heard = nil
			if to.take(m); len(to.heard) != 1 {
				t.Fatalf("%s was not delivered", label)
			}
			got := to.heard[0]
			if size > limit && got.Oversize != size || size <= limit && (string(got.Header) != "a header" || !bytes.Equal(got.Body, text(size))) {
				t.Errorf("%s came with the header %q and %d bytes, or %d left out", label, got.Header, len(got.Body), got.Oversize)
			}
		}
		pass("joined", client, server, 1, opens, 20)
		pass("longest joined", client, server, 1, 0, 4095)
		pass("shortest split", client, server, 1, 0, 4096)
		pass("three segments", client, server, 2, opens, 200_000)
		pass("reply", server, client, 1, closes, 20)
		client.serial = 1 << 24
		pass("second epoch", client, server, 2, 0, 20)
		pass("over the limit", client, server, 2, 0, limit+1)
	}
}
