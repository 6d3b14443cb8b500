package serde

// WriteString appends a string to the message and returns its position.
func WriteString(b *Builder, s string) Offset { return b.string(stringBytes(s)) }

// WriteNumbers appends a vector, aligned to at least align, and returns its
// position.
func WriteNumbers[T Number](b *Builder, s []T, align int) Offset {
	align = max(align, sizeOf[T]())
	if !littleEndian && sizeOf[T]() > 1 {
		return WriteStructs(b, s, sizeOf[T](), align, func(v *T, dst []byte) { Store(dst, *v) })
	}
	return b.vector(len(s), AsBytes(s), align, 0)
}

// WriteBools appends a vector, aligned to at least align, and returns its
// position.
func WriteBools(b *Builder, s []bool, align int) Offset {
	return b.vector(len(s), AsBytes(s), align, 0)
}

// WriteStructs appends a vector of elements that store encodes in size bytes
// each, and returns its position. Structs are always copied, since Go's padding
// is neither the wire's nor known to be zero.
func WriteStructs[S any](b *Builder, s []S, size, align int, store func(*S, []byte)) Offset {
	data, pos, ok := b.allocVector(len(s), size, align)
	if !ok {
		return 0
	}
	for i := range s {
		store(&s[i], data[i*size:])
	}
	return pos
}

// WriteStrings appends a vector of strings and returns its position.
func WriteStrings(b *Builder, s []string) Offset {
	return b.offsets(len(s), func(i int) Offset { return WriteString(b, s[i]) })
}

// WriteTables appends a vector of tables and returns its position.
func WriteTables[M Message](b *Builder, s []M) Offset {
	return b.offsets(len(s), func(i int) Offset { return s[i].VerbatimWrite(b) })
}

// Align pads the message so that the elements of a vector of strings, tables or
// unions that is appended next are aligned.
func Align(b *Builder, align int) { b.alloc(0, align) }

func (b *Builder) string(data []byte) Offset { return b.vector(len(data), data, 1, 1) }

// vector appends a vector of n elements that are encoded in data, and then the
// given number of zeros.
func (b *Builder) vector(n int, data []byte, align, zeros int) Offset {
	if !b.fits(int64(len(data))) {
		return 0
	}
	align = max(align, offsetSize)
	if len(data) < referSize {
		dst, pos := b.alloc(offsetSize+len(data)+zeros, align)
		le.PutUint32(dst, uint32(n))
		copy(dst[offsetSize:], data)
		return pos
	}
	dst, pos := b.alloc(offsetSize, align)
	le.PutUint32(dst, uint32(n))
	b.refer(data)
	b.alloc(zeros, 1)
	return pos
}

// allocVector appends a vector of n zeroed elements and returns their bytes.
func (b *Builder) allocVector(n, size, align int) (data []byte, pos Offset, ok bool) {
	if !b.fits(offsetSize + int64(n)*int64(size)) {
		return nil, 0, false
	}
	data, pos = b.alloc(offsetSize+n*size, max(align, offsetSize))
	le.PutUint32(data, uint32(n))
	return data[offsetSize:], pos, true
}

// offsets appends a vector that refers to n objects, which write appends. For
// an empty union it returns 0, and the offset stays zero.
func (b *Builder) offsets(n int, write func(i int) Offset) Offset {
	data, pos, _ := b.allocVector(n, offsetSize, offsetSize)
	for i := 0; i < n && b.err == nil; i++ {
		if target := write(i); target != 0 {
			le.PutUint32(data[offsetSize*i:], uint32(target-pos)-uint32(offsetSize*(i+1)))
		}
	}
	return pos
}
