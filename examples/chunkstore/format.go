package main

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
)

// What is stored must open in every later release. README.md has the layout, and
// testdata/v1 a sample that must never change.
const (
	formatVersion = 1
	headerSize    = 16
	maxChunk      = 1 << 20

	storeMagic    = "VBTSTORE"
	chunkMagic    = "VBTCHUNK"
	manifestMagic = "VBTMANIF"
)

var (
	errCorrupt = errors.New("corrupt")
	errNewer   = errors.New("written by a newer chunkstore")

	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func idOf(data []byte) chunk.Id { return chunk.Id{Sha256: sha256.Sum256(data)} }

func nameOf(id chunk.Id) string { return hex.EncodeToString(id.Sha256[:]) }

func parseID(name string) (chunk.Id, error) {
	b, err := hex.DecodeString(name)
	if err != nil || len(b) != sha256.Size {
		return chunk.Id{}, fmt.Errorf("%q is not an ID, which has 64 hexadecimal digits", name)
	}
	return chunk.Id{Sha256: [sha256.Size]byte(b)}, nil
}

// header has a checksum of its own, so that a flipped bit is not taken for a
// newer version.
func header(magic string, version uint32) []byte {
	b := le.AppendUint32([]byte(magic), version)
	return le.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// cutHeader checks the header of b, and returns what follows it.
func cutHeader(b []byte, magic string) ([]byte, error) {
	if len(b) < headerSize {
		return nil, fmt.Errorf("%w: it is cut short", errCorrupt)
	}
	version := le.Uint32(b[len(magic):])
	if string(b[:headerSize]) != string(header(magic, version)) {
		return nil, fmt.Errorf("%w: it has no %s header", errCorrupt, magic)
	}
	if version > formatVersion {
		return nil, fmt.Errorf("%w: it has format %d, and this release reads up to %d; upgrade", errNewer, version, formatVersion)
	}
	return b[headerSize:], nil
}

// A manifest lists a file's chunks. It is stored as a chunk, whose ID is the file's.
type manifest struct {
	size   int64
	chunks []chunk.Id
}

// maxFileChunks is as many as a manifest has room for.
const maxFileChunks = (maxChunk - headerSize - 8) / sha256.Size

func (m manifest) encode() []byte {
	b := le.AppendUint64(header(manifestMagic, formatVersion), uint64(m.size))
	for _, id := range m.chunks {
		b = append(b, id.Sha256[:]...)
	}
	return b
}

func decodeManifest(b []byte) (m manifest, err error) {
	if b, err = cutHeader(b, manifestMagic); err != nil {
		return m, err
	}
	if len(b)%sha256.Size != 8 {
		return m, fmt.Errorf("%w: it is cut short", errCorrupt)
	}
	for m.size, b = int64(le.Uint64(b)), b[8:]; len(b) > 0; b = b[sha256.Size:] {
		m.chunks = append(m.chunks, chunk.Id{Sha256: [sha256.Size]byte(b)})
	}
	return m, nil
}
