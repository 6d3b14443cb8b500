package group

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"hash/crc32"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	keySize = 32
	crcSize = 4
	tagSize = 16
	// maxTags bounds the members of a sealed feed.
	maxTags = 1024
	// keyLife is how many bytes one key seals. A feed that has sent as many is
	// replaced by one with a new key.
	keyLife = 1 << 38
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errForged  = errors.New("a call on the feed was not the sender's: another member forged it, or it arrived damaged")
	errDamaged = errors.New("a call arrived damaged: something between the sender and this member alters packets")
)

// A guard protects the calls of a feed from end to end, since a switch computes
// each packet's ICRC anew. Without a key it adds a CRC, and with one it seals them.
//
// Every member has that key, so the seal does not show who made a call. A tag for each
// member follows it, under a key that only that member and the sender have.
type guard struct {
	aead cipher.AEAD
	// own has an entry for each tag. A member has only its own, and the others are nil.
	own []cipher.AEAD
}

func newGuard(key []byte, ownKeys ...[]byte) (g guard, err error) {
	g.own = make([]cipher.AEAD, len(ownKeys))
	g.aead, err = newAEAD(key)
	for i := 0; i < len(ownKeys) && err == nil; i++ {
		g.own[i], err = newAEAD(ownKeys[i])
	}
	return g, err
}

func newReceiverGuard(connect *note) (guard, error) {
	if connect.OwnKey == nil {
		return newGuard(connect.Key)
	}
	if connect.Index < 0 || connect.Index >= connect.Tags || connect.Tags > maxTags {
		return guard{}, violation("it gave this member tag %d of %d, where a sealed feed has at most %d", connect.Index, connect.Tags, maxTags)
	}
	ownKeys := make([][]byte, connect.Tags)
	ownKeys[connect.Index] = connect.OwnKey
	return newGuard(connect.Key, ownKeys...)
}

func newAEAD(key []byte) (cipher.AEAD, error) {
	if key == nil {
		return nil, nil
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

func newKey() []byte {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // it never fails
	return key
}

// overhead is what follows a call on the feed.
func (g guard) overhead() int {
	if g.aead != nil {
		return tagSize * (1 + len(g.own))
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
	sealed := mem.Get(len(plain) + g.overhead())
	head := plain[:prefixSize]
	nonce := head[:g.aead.NonceSize()]
	b := g.aead.Seal(append(sealed.Bytes()[:0], head...), nonce, plain[prefixSize:], head)
	signed := b[prefixSize:]
	for _, own := range g.own {
		b = own.Seal(b, nonce, nil, signed)
	}
	return sealed
}

// open checks what followed a prefix, and leaves the call's header and body at
// its start. A call's number is in its nonce, and a feed carries it once. So is the size
// of its body, which with the size of what is signed fixes that of its header.
func (g guard) open(head, rest []byte) error {
	if g.aead != nil {
		nonce, signed := head[:g.aead.NonceSize()], rest[:len(rest)-tagSize*len(g.own)]
		for i, own := range g.own {
			if own == nil {
				continue
			}
			if _, err := own.Open(nil, nonce, rest[len(signed)+i*tagSize:][:tagSize], signed); err != nil {
				return errForged
			}
		}
		if _, err := g.aead.Open(signed[:0], nonce, signed, head); err != nil {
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
