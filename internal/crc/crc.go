// Package crc computes the CRC-32 of a packet that comes in pieces. With hash/crc32 each piece pays for
// a final division, and on AVX-512 each multiplication waits for the one before.
package crc

import (
	"hash/crc32"
)

//go:generate go run ./gen -out fold_amd64.s -stubs fold_amd64.go -pkg crc

const (
	block = 64
	// Step is what the length of the whole is best a multiple of. The rest goes a byte at a time.
	Step = 16
	// gathered is how much a Digest collects before it works: many short runs cost several times one long run.
	gathered = 4 * block
)

// A Digest is IEEE's CRC-32, but for its register starting at zero, where leading zeros leave it.
// Four bytes of ones bring IEEE's there. The zero value is ready.
type Digest struct {
	// register is that after what precedes pending.
	register uint32
	n        int
	pending  [gathered]byte
}

// Start begins anew with n bytes, at most 128, which the caller is to fill in.
func (d *Digest) Start(n int) []byte {
	d.register, d.n = 0, n
	return d.pending[:n]
}

// Write adds bytes.
func (d *Digest) Write(p []byte) {
	switch {
	case d.n+len(p) <= gathered:
		d.n += copy(d.pending[d.n:], p)
	case canFold:
		p = d.fill(p, block)
		first, whole := (*[block]byte)(d.pending[:]), len(p)&^(block-1)
		if d.n > block {
			fold(first, d.pending[block:d.n])
		}
		fold(first, p[:whole])
		d.n = block + copy(d.pending[block:], p[whole:])
	default:
		p = d.fill(p, Step)
		whole := len(p) &^ (Step - 1)
		d.register = ^crc32.Update(d.Sum(), crc32.IEEETable, p[:whole])
		d.n = copy(d.pending[:], p[whole:])
	}
}

// fill makes pending a multiple of unit and at least a block, as vector code needs, and returns the rest of p.
func (d *Digest) fill(p []byte, unit int) []byte {
	n := copy(d.pending[d.n:max(block, (d.n+unit-1)&-unit)], p)
	d.n += n
	return p[n:]
}

// Sum returns the CRC of what was written.
func (d *Digest) Sum() uint32 {
	return crc32.Update(^d.register, crc32.IEEETable, d.pending[:d.n])
}
