package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"
)

const (
	exporterLabel = "EXPERIMENTAL verbatim seal 1"
	secretSize    = sha256.Size
	nonceSize     = 12

	// A message uses up one serial number for each serialBytes of it, and a key
	// serves 2^epochShift numbers. So it seals at most 2^24 messages and 18 GiB,
	// a twentieth of what TLS 1.3 allows itself (RFC 8446, section 5.5).
	serialBytes = 1 << 10
	epochShift  = 24
)

// A keyring has the keys of one direction. It is safe for concurrent use.
type keyring struct {
	secret  []byte
	keySize int
	// recent has the last even epoch and the last odd one. A message that was held
	// up for longer has its key derived again.
	recent [2]atomic.Pointer[key]
}

type key struct {
	cipher.AEAD
	epoch uint64
	iv    [nonceSize]byte
}

// exportKeys keys the direction from the dialling end, and that to it.
func exportKeys(session *tls.ConnectionState, forward, back *keyring) error {
	secrets, err := session.ExportKeyingMaterial(exporterLabel, nil, 2*secretSize)
	if err != nil {
		return fmt.Errorf("export keys from the TLS session: %w", err)
	}
	keySize := 32
	if strings.Contains(tls.CipherSuiteName(session.CipherSuite), "AES_128") {
		keySize = 16
	}
	forward.secret, forward.keySize = secrets[:secretSize], keySize
	back.secret, back.keySize = secrets[secretSize:], keySize
	if _, err := forward.derive(0); err != nil {
		return fmt.Errorf("make a key for AES-GCM: %w", err)
	}
	return nil
}

// keyOf returns the key of the message with this serial number.
func (r *keyring) keyOf(serial uint64) *key {
	epoch := serial >> epochShift
	slot := &r.recent[epoch%2]
	k := slot.Load()
	if k == nil || k.epoch != epoch {
		k, _ = r.derive(epoch) // it has worked once, and no epoch is special
		slot.Store(k)
	}
	return k
}

func (r *keyring) derive(epoch uint64) (*key, error) {
	info := binary.LittleEndian.AppendUint64(nil, epoch)
	material, err := hkdf.Expand(sha256.New, r.secret, string(info), nonceSize+r.keySize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(material[nonceSize:])
	if err != nil {
		return nil, err
	}
	k := &key{epoch: epoch, iv: [nonceSize]byte(material)}
	k.AEAD, err = cipher.NewGCM(block)
	return k, err
}

// nonce writes to b the nonce of one part of a message, and returns it.
func (k *key) nonce(b *[nonceSize]byte, serial uint64, part int) []byte {
	le := binary.LittleEndian
	le.PutUint64(b[:], le.Uint64(k.iv[:])^serial)
	le.PutUint32(b[8:], le.Uint32(k.iv[8:])^uint32(part))
	return b[:]
}
