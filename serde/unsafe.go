package serde

// This file holds every use of package unsafe. Nothing in it reads a buffer
// without a bounds check or through a misaligned pointer.

import (
	"encoding/binary"
	"slices"
	"unsafe"
)

var le = binary.LittleEndian

// littleEndian reports whether numbers lie in memory as they do on the wire.
var littleEndian = binary.NativeEndian.Uint16([]byte{1, 0}) == 1

// An extent is a message in two words rather than a slice's three. That leaves a
// Table room for its payload within the four that the compiler keeps in registers.
type extent struct {
	start *byte
	size  uint32
	// payload is the size of the Table's payload, and maybe the bit split.
	payload uint32
}

// split says that the payload is the end of the message, and not a copy of a part.
const split = 1 << 31

func extentOf(buf []byte) extent { return extent{start: unsafe.SliceData(buf), size: uint32(len(buf))} }

func (t Table) buf() []byte { return unsafe.Slice(t.message.start, t.message.size) }

// setPayload takes a p that is neither empty nor beyond MaxSize.
func (t *Table) setPayload(p []byte) {
	t.payload, t.message.payload = &p[0], t.message.payload&split|uint32(len(p))
}

func (t Table) payloadBytes() []byte { return unsafe.Slice(t.payload, t.message.payload&^split) }

func (t *Table) setElsewhere(e *elsewhere) {
	t.payload, t.message.payload = (*byte)(unsafe.Pointer(e)), 0
}

func (t Table) elsewhere() *elsewhere {
	if t.message.payload != 0 {
		return nil
	}
	return (*elsewhere)(unsafe.Pointer(t.payload))
}

func sizeOf[T Number]() int { return int(unsafe.Sizeof(T(0))) }

// Load returns the number at the start of b.
func Load[T Number](b []byte) (v T) {
	switch p := unsafe.Pointer(&v); unsafe.Sizeof(v) {
	case 1:
		*(*uint8)(p) = b[0]
	case 2:
		*(*uint16)(p) = le.Uint16(b)
	case 4:
		*(*uint32)(p) = le.Uint32(b)
	default:
		*(*uint64)(p) = le.Uint64(b)
	}
	return v
}

// Store puts v at the start of b.
func Store[T Number](b []byte, v T) {
	switch p := unsafe.Pointer(&v); unsafe.Sizeof(v) {
	case 1:
		b[0] = *(*uint8)(p)
	case 2:
		le.PutUint16(b, *(*uint16)(p))
	case 4:
		le.PutUint32(b, *(*uint32)(p))
	default:
		le.PutUint64(b, *(*uint64)(p))
	}
}

// stringBytes returns the memory of s, which must not be written to.
func stringBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// littleEndianBytes returns s as it is on the wire: in place, on most hosts.
func littleEndianBytes[T Number | ~bool](s []T) []byte {
	data := AsBytes(s)
	if !littleEndian && len(data) > len(s) {
		data = slices.Clone(data)
		for element := range slices.Chunk(data, len(data)/len(s)) {
			slices.Reverse(element)
		}
	}
	return data
}

// AsBytes returns the memory of s, as for a payload to land in.
func AsBytes[T Number | ~bool](s []T) []byte {
	p := unsafe.SliceData(s)
	return unsafe.Slice((*byte)(unsafe.Pointer(p)), len(s)*int(unsafe.Sizeof(*p)))
}

// castSlice returns b as numbers, if its address and the host's byte order allow.
func castSlice[T Number](b []byte) ([]T, bool) {
	p := unsafe.Pointer(unsafe.SliceData(b))
	if !littleEndian || len(b) == 0 || uintptr(p)%unsafe.Alignof(T(0)) != 0 {
		return nil, false
	}
	return unsafe.Slice((*T)(p), len(b)/sizeOf[T]()), true
}
