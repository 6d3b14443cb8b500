package mux

// A cursor walks the bytes of a list of pieces without changing the list.
type cursor struct {
	piece []byte   // the rest of the current piece
	rest  [][]byte // the pieces after it
	left  int
}

// next returns up to n more bytes, at least one. Some must be left.
func (c *cursor) next(n int) []byte {
	for len(c.piece) == 0 {
		c.piece, c.rest = c.rest[0], c.rest[1:]
	}
	n = min(n, len(c.piece))
	part := c.piece[:n]
	c.piece, c.left = c.piece[n:], c.left-n
	return part
}

// read copies as much as fits into dst, and returns how much.
func (c *cursor) read(dst []byte) int {
	if len(c.piece) == 0 && len(c.rest) == 1 && c.left <= len(dst) { // as for most small messages
		n := copy(dst, c.rest[0])
		c.rest, c.left = nil, 0
		return n
	}
	dst = dst[:min(len(dst), c.left)]
	for n := 0; n < len(dst); {
		n += copy(dst[n:], c.next(len(dst)-n))
	}
	return len(dst)
}
