package serde

import (
	"fmt"
	"iter"
)

// Numbers is a vector of numbers or enums, read in place.
type Numbers[T Number] struct{ data []byte }

// GetNumbers returns a vector field, which is empty if it is absent.
func GetNumbers[T Number](t Table, slot Slot) Numbers[T] {
	return Numbers[T]{t.elements(slot, sizeOf[T]())}
}

// Len returns the number of elements.
func (v Numbers[T]) Len() int { return len(v.data) / sizeOf[T]() }

// At returns element i. Like a slice, it panics if i is out of range.
func (v Numbers[T]) At(i int) T {
	checkIndex(i, v.Len())
	return Load[T](v.data[i*sizeOf[T]():])
}

// All iterates over the indexes and elements.
func (v Numbers[T]) All() iter.Seq2[int, T] { return all(v.Len(), v.At) }

// Slice returns the elements for reading: in place if their address is aligned
// for T and the host is little-endian, and as a copy otherwise.
func (v Numbers[T]) Slice() []T {
	if s, ok := castSlice[T](v.data); ok {
		return s
	}
	return v.Unpack()
}

// Unpack returns a copy of the elements, or nil if the vector is absent.
func (v Numbers[T]) Unpack() []T {
	if v.data == nil {
		return nil
	}
	if !littleEndian {
		return collect(v.Len(), v.At)
	}
	s := make([]T, v.Len())
	copy(AsBytes(s), v.data)
	return s
}

// String prints the elements as package fmt prints a slice.
func (v Numbers[T]) String() string { return fmt.Sprint(v.Slice()) }

// Values is a vector of structs or bools, read in place.
type Values[T any] struct {
	span
	load func([]byte) T
}

// GetStructs returns a vector field, which is empty if it is absent. Its
// elements are size bytes each, and load decodes one.
func GetStructs[S any](t Table, slot Slot, size int, load func([]byte) S) Values[S] {
	return Values[S]{t.span(slot, size), load}
}

// GetBools returns a vector field, which is empty if it is absent.
func GetBools(t Table, slot Slot) Values[bool] { return Values[bool]{t.span(slot, 1), LoadBool} }

// LoadBool returns the bool at the start of b.
func LoadBool(b []byte) bool { return b[0] != 0 }

// Len returns the number of elements.
func (v Values[T]) Len() int { return int(v.n) }

// At returns element i. Like a slice, it panics if i is out of range.
func (v Values[T]) At(i int) T { return v.load(v.buf[v.index(i):]) }

// All iterates over the indexes and elements.
func (v Values[T]) All() iter.Seq2[int, T] { return all(v.Len(), v.At) }

// Unpack returns a copy of the elements, or nil if the vector is absent.
func (v Values[T]) Unpack() []T {
	if v.buf == nil {
		return nil
	}
	return collect(v.Len(), v.At)
}

// Find searches a sorted vector for the element to which compare returns 0. It
// is negative if what is sought comes before the element that it is given.
func (v Values[T]) Find(compare func(T) int) (T, bool) { return find(v.Len(), v.At, compare) }

// String prints the elements as package fmt prints a slice.
func (v Values[T]) String() string { return fmt.Sprint(v.Unpack()) }

// Tables is a vector of tables, read in place.
type Tables[V View] struct{ span }

// GetTables returns a vector field, which is empty if it is absent.
func GetTables[V View](t Table, slot Slot) Tables[V] { return Tables[V]{t.span(slot, offsetSize)} }

// Len returns the number of elements.
func (v Tables[V]) Len() int { return int(v.n) }

// At returns element i. Like a slice, it panics if i is out of range.
func (v Tables[V]) At(i int) V { return V(tableAt(v.buf, v.index(i))) }

// All iterates over the indexes and elements.
func (v Tables[V]) All() iter.Seq2[int, V] { return all(v.Len(), v.At) }

// Find is as on [Values].
func (v Tables[V]) Find(compare func(V) int) (V, bool) { return find(v.Len(), v.At, compare) }

// String prints the elements as package fmt prints a slice.
func (v Tables[V]) String() string { return fmt.Sprint(collect(v.Len(), v.At)) }

// UnpackTables returns every element of v unpacked, or nil if v is absent.
func UnpackTables[V View, T any](v Tables[V], unpack func(V) T) []T {
	if v.buf == nil {
		return nil
	}
	return collect(v.Len(), func(i int) T { return unpack(v.At(i)) })
}

// Strings is a vector of strings, read in place.
type Strings struct{ span }

// GetStrings returns a vector field, which is empty if it is absent.
func GetStrings(t Table, slot Slot) Strings { return Strings{t.span(slot, offsetSize)} }

// Len returns the number of elements.
func (v Strings) Len() int { return int(v.n) }

// At returns a copy of element i. Like a slice, it panics if i is out of range.
func (v Strings) At(i int) string { return string(v.BytesAt(i)) }

// BytesAt is like At, but returns the element in place.
func (v Strings) BytesAt(i int) []byte { return elementsAt(v.buf, v.index(i), 1) }

// All iterates over the indexes and copies of the elements.
func (v Strings) All() iter.Seq2[int, string] { return all(v.Len(), v.At) }

// Unpack returns a copy of the elements, or nil if the vector is absent.
func (v Strings) Unpack() []string {
	if v.buf == nil {
		return nil
	}
	return collect(v.Len(), v.At)
}

// String prints the elements as package fmt prints a slice.
func (v Strings) String() string { return fmt.Sprint(v.Unpack()) }

// A span locates a vector's elements in their message. It is zero if the
// vector is absent.
type span struct {
	buf          []byte
	pos, n, size uint32
}

func (t Table) span(slot Slot, size int) span {
	pos := t.field(slot)
	if pos == 0 {
		return span{}
	}
	pos = follow(t.buf(), pos)
	return span{t.buf(), pos + offsetSize, le.Uint32(t.buf()[pos:]), uint32(size)}
}

// index returns the position of element i.
func (s span) index(i int) uint32 {
	checkIndex(i, int(s.n))
	return s.pos + uint32(i)*s.size
}

func checkIndex(i, n int) {
	if uint(i) >= uint(n) {
		panic("serde: vector index out of range")
	}
}

func all[T any](n int, at func(int) T) iter.Seq2[int, T] {
	return func(yield func(int, T) bool) {
		for i := range n {
			if !yield(i, at(i)) {
				return
			}
		}
	}
}

func collect[T any](n int, at func(int) T) []T {
	s := make([]T, n)
	for i := range s {
		s[i] = at(i)
	}
	return s
}
