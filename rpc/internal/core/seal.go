package core

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	exporterLabel = "EXPERIMENTAL verbatim seal 2"
	secretSize    = sha256.Size
	nonceSize     = 12
	tagSize       = 16
	// A key is replaced when it has sealed keyLife bytes, counting a KiB more each time. That is
	// a twentieth of what TLS 1.3 allows itself (RFC 8446, section 5.5).
	keyLife = 16 << 30
)

// seals has the keys of each lane in each direction. A lane is reliable and ordered, so its
// count is the nonce: whatever is changed, dropped, repeated or moved fails to open.
type seals struct{ recordsOut, chunksOut, recordsIn, chunksIn lane }

type lane struct {
	aead    cipher.AEAD
	secret  []byte
	keySize int
	iv      [nonceSize]byte
	nonce   [nonceSize]byte
	count   uint64
	used    int64
}

func newSeals(session *tls.ConnectionState, server bool) (*seals, error) {
	s := new(seals)
	lanes := []*lane{&s.recordsOut, &s.chunksOut, &s.recordsIn, &s.chunksIn}
	if server {
		lanes = append(lanes[2:], lanes[:2]...)
	}
	secrets, err := session.ExportKeyingMaterial(exporterLabel, nil, len(lanes)*secretSize)
	if err != nil {
		return nil, fmt.Errorf("export keys from the TLS session: %w", err)
	}
	for i, l := range lanes {
		l.secret, l.keySize = secrets[i*secretSize:][:secretSize], 32
		if strings.Contains(tls.CipherSuiteName(session.CipherSuite), "AES_128") {
			l.keySize = 16
		}
		if err := l.rekey(); err != nil {
			return nil, fmt.Errorf("make a key for AES-GCM: %w", err)
		}
	}
	return s, nil
}

func (l *lane) rekey() error {
	material, err := hkdf.Expand(sha256.New, l.secret, "", secretSize+nonceSize+l.keySize)
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(material[secretSize+nonceSize:])
	if err != nil {
		return err
	}
	l.secret, l.iv, l.count, l.used = material[:secretSize], [nonceSize]byte(material[secretSize:]), 0, 0
	l.aead, err = cipher.NewGCM(block)
	return err
}

// next returns the nonce for this many bytes of plain text.
func (l *lane) next(size int) []byte {
	if l.used >= keyLife {
		_ = l.rekey() // it has worked once, and no secret is special
	}
	l.nonce = l.iv
	binary.LittleEndian.PutUint64(l.nonce[:], binary.LittleEndian.Uint64(l.iv[:])^l.count)
	l.count++
	l.used += int64(size) + 1<<10
	return l.nonce[:]
}

func (l *lane) seal(dst, plain []byte) {
	nonce := l.next(len(plain))
	l.aead.Seal(dst, nonce, plain, nil)
}

func (l *lane) open(dst, sealed []byte) ([]byte, error) {
	nonce := l.next(len(sealed) - tagSize)
	plain, err := l.aead.Open(dst, nonce, sealed, nil)
	if err != nil {
		return nil, transports.ErrTampered
	}
	return plain, nil
}
