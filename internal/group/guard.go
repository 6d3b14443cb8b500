package group

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"hash/crc32"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	keySize = 32
	crcSize = 4
	tagSize = 16
	// keyLife is how many bytes one key seals. A feed that has sent as many is
	// replaced by one with a new key.
	keyLife = 1 << 38
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("a call arrived damaged: something between the sender and this member alters packets")
)

// A guard protects the calls of a feed from end to end, since a switch computes
// each packet's ICRC anew. Without a key it adds a CRC, and with one it seals them.
type guard struct{ aead cipher.AEAD }

func newGuard(key []byte) (guard, error) {
	if key == nil {
		return guard{}, nil
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return guard{}, err
	}
	aead, err := cipher.NewGCM(block)
	return guard{aead}, err
}

// overhead is what follows a call on the feed.
func (g guard) overhead() int {
	if g.aead != nil {
		return tagSize
	}
	return crcSize
}

// protect returns a reference to a call as it goes on the feed. The call's last
// crcSize bytes are spare.
func (g guard) protect(call *mem.Buffer) *mem.Buffer {
	whole := call.Bytes()
	plain := whole[:len(whole)-crcSize]
	if g.aead == nil {
		le.PutUint32(whole[len(plain):], crc32.Checksum(plain, castagnoli))
		call.Retain()
		return call
	}
	sealed := mem.Get(len(plain) + tagSize)
	head := plain[:prefixSize]
	g.aead.Seal(append(sealed.Bytes()[:0], head...), head[:g.aead.NonceSize()], plain[prefixSize:], head)
	return sealed
}

// open checks what followed a prefix, and leaves the call's header and body at
// its start. A call's number is in its nonce, and a feed carries it once.
func (g guard) open(head, rest []byte) error {
	if g.aead != nil {
		if _, err := g.aead.Open(rest[:0], head[:g.aead.NonceSize()], rest, head); err != nil {
			return errDamaged
		}
		return nil
	}
	end := len(rest) - crcSize
	if crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, rest[:end]) != le.Uint32(rest[end:]) {
		return errDamaged
	}
	return nil
}
