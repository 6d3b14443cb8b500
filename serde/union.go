package serde

import (
	"fmt"
	"iter"
)

// A Union is a union field of a table, or an element of a vector of unions. The
// zero Union is empty.
type Union struct {
	// The value is followed only when a known member is asked for, because the
	// verifier cannot check a member of a newer schema.
	buf []byte
	ref uint32 // the position of the offset to the value, or 0 if there is none
	tag int64
}

// Union returns the union field whose value is in slot, and whose tag is of the
// given kind.
func (t Table) Union(slot Slot, tag Kind) Union {
	u := Union{buf: t.buf(), ref: t.field(slot)}
	if pos := t.field(slot - 1); pos != 0 {
		u.tag = tag.integer(t.buf()[pos:])
	}
	return u
}

// Tag returns the number of the member that u holds, or 0 for none.
func (u Union) Tag() int64 { return u.tag }

// Table returns u's value, if it is the table with the given tag.
func (u Union) Table(tag int64) (Table, bool) {
	if u.tag != tag || u.ref == 0 {
		return Table{}, u.tag == tag
	}
	return tableAt(u.buf, u.ref), true
}

// Bytes returns u's value in place, if it is the string with the given tag.
func (u Union) Bytes(tag int64) ([]byte, bool) {
	if u.tag != tag || u.ref == 0 {
		return nil, u.tag == tag
	}
	return elementsAt(u.buf, u.ref, 1), true
}

// GetMember returns u's value as load decodes it, if it is the struct with the
// given tag.
func GetMember[S any](u Union, tag int64, load func([]byte) S) (s S, ok bool) {
	if u.tag != tag {
		return s, false
	}
	return load(u.buf[follow(u.buf, u.ref):]), true
}

// Unions is a vector of unions, read in place.
type Unions[V UnionView] struct {
	span
	tags span
	kind Kind
}

// GetUnions returns a vector field, which is empty if it is absent. Its values
// are in slot, and its tags are of the given kind.
func GetUnions[V UnionView](t Table, slot Slot, tag Kind) Unions[V] {
	return Unions[V]{t.span(slot, offsetSize), t.span(slot-1, int(kindSizes[tag])), tag}
}

// Len returns the number of elements.
func (v Unions[V]) Len() int { return int(v.n) }

// At returns element i. Like a slice, it panics if i is out of range.
func (v Unions[V]) At(i int) V {
	return V(Union{v.buf, v.index(i), v.kind.integer(v.buf[v.tags.index(i):])})
}

// All iterates over the indexes and elements.
func (v Unions[V]) All() iter.Seq2[int, V] { return all(v.Len(), v.At) }

// String formats the elements as a slice of them is.
func (v Unions[V]) String() string { return fmt.Sprint(collect(v.Len(), v.At)) }

// UnpackUnions returns every element of v unpacked, or nil if v is absent.
func UnpackUnions[V UnionView, U any](v Unions[V], unpack func(V) U) []U {
	if v.buf == nil {
		return nil
	}
	return collect(v.Len(), func(i int) U { return unpack(v.At(i)) })
}

// WriteTags appends the tags of a vector of unions, with 0 for a nil element, and
// returns their position.
func WriteTags[U any, T Number](b *Builder, s []U, tag func(U) T) Offset {
	data, pos, ok := b.allocVector(len(s), sizeOf[T](), sizeOf[T]())
	for i := 0; ok && i < len(s); i++ {
		if any(s[i]) != nil {
			Store(data[i*sizeOf[T]():], tag(s[i]))
		}
	}
	return pos
}

// WriteUnions appends the values of a vector of unions and returns their position.
func WriteUnions[U any](b *Builder, s []U, write func(U, *Builder) Offset) Offset {
	return b.offsets(len(s), func(i int) Offset {
		if any(s[i]) == nil {
			return 0
		}
		return write(s[i], b)
	})
}

// WriteStruct appends a struct that is a union's member, and returns its
// position. store encodes it in size bytes; a nil s is all zeros.
func WriteStruct[S any](b *Builder, s *S, size, align int, store func(*S, []byte)) Offset {
	data, pos := b.allocStruct(size, align)
	if s != nil && data != nil {
		store(s, data)
	}
	return pos
}

// allocStruct appends a zeroed struct, or returns nil if the message has failed.
func (b *Builder) allocStruct(size, align int) ([]byte, Offset) {
	if !b.fits(int64(size)) {
		return nil, 0
	}
	data, pos := b.alloc(offsetSize+size, align) // what follows four bytes is aligned
	return data[offsetSize:], pos + offsetSize
}
