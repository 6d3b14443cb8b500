package core

import (
	"bytes"
	"errors"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

// FuzzSealedRecords seals some records, across a change of key, and has the peer open them with
// one changed: cut or extended to size, and XORed with mask. Just those that are whole may open.
func FuzzSealedRecords(f *testing.F) {
	f.Add([]byte("first\x00\x00third"), uint8(0), uint16(5+tagSize), []byte{})
	f.Add([]byte("first\x00second"), uint8(1), uint16(6+tagSize), []byte{0, 0x80})
	f.Add([]byte("a\x00b\x00c"), uint8(2), uint16(tagSize-1), []byte{})
	f.Add([]byte{}, uint8(0), uint16(0), []byte{1})
	clientSession, serverSession := sessions()
	f.Fuzz(func(t *testing.T, text []byte, victim uint8, size uint16, mask []byte) {
		client, server := must(newSeals(clientSession, false)), must(newSeals(serverSession, true))
		from, to := Sealer{out: &client.recordsOut}, Sealer{in: &server.recordsIn}
		from.out.used, to.in.used = keyLife-2*kib, keyLife-2*kib
		for i, plain := range bytes.Split(text, []byte{0}) {
			sealed := make([]byte, len(plain)+SealOverhead)
			from.Seal(sealed, plain)
			arrived := bytes.Clone(sealed)
			if i == int(victim) {
				arrived = append(arrived, make([]byte, size)...)[:size]
				for j := range min(len(mask), len(arrived)) {
					arrived[j] ^= mask[j]
				}
			}
			whole := bytes.Equal(arrived, sealed)
			got, err := to.Open(arrived)
			if !whole {
				if !errors.Is(err, transports.ErrTampered) || got != nil {
					t.Errorf("record %d was changed, and gave %q, %v", i, got, err)
				}
				return
			}
			if err != nil || !bytes.Equal(got, plain) {
				t.Fatalf("record %d gave %q, %v; want %q", i, got, err, plain)
			}
		}
	})
}

// FuzzForgedRecords gives a sealed connection a record that no key has sealed.
func FuzzForgedRecords(f *testing.F) {
	f.Add([]byte{}, true)
	f.Add(make([]byte, tagSize), false)
	f.Add(bytes.Repeat([]byte{byte(framePing)}, 64), true)
	session, _ := sessions()
	f.Fuzz(func(t *testing.T, record []byte, serves bool) {
		cfg := Config{Info: transports.Info{Sealed: true, TLS: session}, Account: NewAccount(64 * mib)}
		if serves {
			cfg.Accept = acceptEcho
		}
		c := startConn(cfg)
		defer c.Close()
		if err := give(c, [][]byte{record}, nil); !errors.Is(err, transports.ErrTampered) {
			t.Errorf("it gave %v", err)
		}
	})
}
