package core

import "crypto/tls"

// SealOverhead is what sealing adds to a record or a chunk.
const SealOverhead = tagSize

// A Sealer seals and opens one lane of a link that is not under a [Conn].
type Sealer struct{ out, in *lane }

// NewSealers returns those of one end of a session.
func NewSealers(session *tls.ConnectionState, server bool) (records, chunks *Sealer, err error) {
	s, err := newSeals(session, server)
	if err != nil {
		return nil, nil, err
	}
	return &Sealer{&s.recordsOut, &s.recordsIn}, &Sealer{&s.chunksOut, &s.chunksIn}, nil
}

// Seal fills sealed, which is SealOverhead longer than plain and may start where that does.
func (s *Sealer) Seal(sealed, plain []byte) { s.out.seal(sealed[:0], plain) }

// Open works in place.
func (s *Sealer) Open(sealed []byte) ([]byte, error) { return s.in.open(sealed[:0], sealed) }
