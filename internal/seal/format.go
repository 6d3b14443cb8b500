package seal

import (
	"encoding/binary"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports"
)

// docs/wire.md describes the two forms of a sealed message. A small one is joined:
// body and header are sealed as one. A large one is split into segments, each of
// which gives its last bytes to the header to make room for its tag. So its body
// keeps its size and its place, and is read once at each end.
const (
	labelSize = 24
	tagSize   = 16
	// joinBelow is the size under which a copy costs less than a second seal.
	joinBelow   = 4 << 10
	minSegment  = 64 << 10
	maxSegments = 256
)

// A label starts the header of a sealed message, in the clear.
type label struct {
	serial uint64
	// position counts, from 0, the connection's streams in a message that opens
	// one, and otherwise the other messages of its stream and direction.
	position uint64
	// oversize is the size of a body that exceeds the receiver's limit, and was left out.
	oversize   uint32
	headerSize uint32
}

func (l label) append(b []byte) []byte {
	le := binary.LittleEndian
	return le.AppendUint32(le.AppendUint32(le.AppendUint64(le.AppendUint64(b, l.serial), l.position), l.oversize), l.headerSize)
}

func parseLabel(b []byte) label {
	le := binary.LittleEndian
	return label{le.Uint64(b), le.Uint64(b[8:]), le.Uint32(b[16:]), le.Uint32(b[20:])}
}

// segments returns how many segments a split body has.
func segments(size int) int { return min(max(size/minSegment, 1), maxSegments) }

// segment returns the bounds of one of them.
func segment(size, i int) (from, to int) {
	n := segments(size)
	each := size / n &^ 63
	if i == n-1 {
		return i * each, size
	}
	return i * each, (i + 1) * each
}

// splits reports whether a message has the split form.
func splits(headerSize, bodySize int) bool {
	return bodySize >= joinBelow && labelSize+headerSize+(segments(bodySize)+1)*tagSize <= transports.MaxHeader
}

// A sealer seals or opens one message at a time. It holds what would otherwise
// escape to the heap on its way to the cipher.
type sealer struct {
	label
	key     *key
	nonce   [nonceSize]byte
	context [labelSize + 16]byte
}

// associated returns what is authenticated besides the message itself. splitBody is 0
// for the joined form, so that neither form can pass as the other.
func (s *sealer) associated(stream transports.StreamID, flags transports.Flags, splitBody int) []byte {
	le := binary.LittleEndian
	b := le.AppendUint64(s.append(s.context[:0]), uint64(stream))
	return le.AppendUint32(le.AppendUint32(b, uint32(flags)), uint32(splitBody))
}

func (s *sealer) nonceOf(part int) []byte { return s.key.nonce(&s.nonce, s.serial, part) }

// join appends to buf the label, and then the body and the header under one seal.
func (s *sealer) join(buf []byte, m *transports.Outgoing, body [][]byte, size int) []byte {
	sealedSize := size + int(s.headerSize) + tagSize
	buf = s.append(slices.Grow(buf, labelSize+sealedSize))
	for _, piece := range body {
		buf = append(buf, piece...)
	}
	plain := append(buf, m.Header[:s.headerSize]...)[labelSize:]
	s.key.Seal(plain[:0], s.nonceOf(0), plain, s.associated(m.Stream, m.Flags, 0))
	return buf[:labelSize+sealedSize]
}

// split seals m's body into body, and appends the label and the sealed header to buf.
func (s *sealer) split(buf, body []byte, m *transports.Outgoing) []byte {
	n := segments(len(body))
	buf = append(s.append(slices.Grow(buf, labelSize+len(m.Header)+(n+1)*tagSize)), m.Header...)
	source := pieces{rest: m.Body}
	for i := range n {
		from, to := segment(len(body), i)
		plain := source.next(body[from:to])
		kept := len(plain) - tagSize
		buf = append(buf, plain[kept:]...)
		s.key.Seal(body[from:from], s.nonceOf(1+i), plain[:kept], nil)
	}
	plain := buf[labelSize:]
	s.key.Seal(plain[:0], s.nonceOf(0), plain, s.associated(m.Stream, m.Flags, len(body)))
	return buf[:len(buf)+tagSize]
}

// openHead authenticates m's label, stream and flags, and opens its header in place.
// If m is split it returns what its segments displaced, which openBody needs.
func (s *sealer) openHead(keys *keyring, m *transports.Message) (displaced []byte, ok bool) {
	if len(m.Header) < labelSize || m.Oversize > 0 {
		return nil, false
	}
	s.label = parseLabel(m.Header)
	s.key = keys.keyOf(s.serial)
	sealed, splitBody, split := m.Header[labelSize:], len(m.Body), len(m.Header) > labelSize
	if !split {
		sealed, splitBody = m.Body, 0
	}
	plain, err := s.key.Open(sealed[:0], s.nonceOf(0), sealed, s.associated(m.Stream, m.Flags, splitBody))
	if err != nil || uint64(s.headerSize) > uint64(min(len(plain), transports.MaxHeader)) {
		return nil, false
	}
	rest := len(plain) - int(s.headerSize)
	if !split {
		m.Body, m.Header = plain[:rest:rest], slices.Clip(plain[rest:])
		return nil, true
	}
	m.Header, displaced = slices.Clip(plain[:s.headerSize]), plain[s.headerSize:]
	return displaced, len(m.Body) >= joinBelow && rest == segments(len(m.Body))*tagSize
}

// openBody opens a split body in place.
func (s *sealer) openBody(body, displaced []byte) bool {
	for i := range len(displaced) / tagSize {
		from, to := segment(len(body), i)
		if _, err := s.key.Open(body[from:from], s.nonceOf(1+i), body[from:to], nil); err != nil {
			return false
		}
		copy(body[to-tagSize:to], displaced[i*tagSize:])
	}
	return true
}

// pieces walks a gathered body.
type pieces struct {
	current []byte
	rest    [][]byte
}

// next returns the next len(room) bytes: where they lie, or else copied to room.
func (p *pieces) next(room []byte) []byte {
	for filled := 0; filled < len(room); {
		for len(p.current) == 0 {
			p.current, p.rest = p.rest[0], p.rest[1:]
		}
		if whole := p.current; filled == 0 && len(whole) >= len(room) {
			p.current = whole[len(room):]
			return whole[:len(room)]
		}
		n := copy(room[filled:], p.current)
		p.current, filled = p.current[n:], filled+n
	}
	return room
}
