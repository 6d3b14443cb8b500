package netem

import (
	"math/rand/v2"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A reordered packet is late by a time between these.
const minLate, maxLate = 20 * time.Microsecond, 200 * time.Microsecond

// A fault is the set of things that happen to one packet.
type fault uint8

const (
	lose fault = 1 << iota
	duplicate
	reorder
	corrupt
	mark
	trim
)

func (f fault) has(other fault) bool { return f&other != 0 }

// A direction is what a wire keeps for its sending or its receiving side.
type direction struct {
	random *rand.Rand
	held   holdQueue
}

// draw decides the fault of the next packet.
func (d *direction) draw(c *Faults) fault {
	return d.chance(c.Loss, lose) | d.chance(c.Duplicate, duplicate) | d.chance(c.Reorder, reorder) |
		d.chance(c.Corrupt, corrupt) | d.chance(c.Mark, mark) | d.chance(c.Trim, trim)
}

func (d *direction) chance(p float64, f fault) fault {
	if p > 0 && d.random.Float64() < p {
		return f
	}
	return 0
}

// damage applies f in place to the one packet in p. It returns how many copies
// go on, and how much later than the others.
func (d *direction) damage(in *Injector, f fault, p *softroce.Datagrams) (copies int, late time.Duration) {
	data := isData(p.Data)
	if f.has(trim) {
		var ok bool
		if !data || roce.ParseBTH(p.Data).Trimmed {
			f &^= trim
		} else {
			p.Data, ok = roce.Trim(p.Data)
			if !ok {
				f = lose
			}
		}
		p.Segment = len(p.Data)
	}
	if f.has(lose) || len(p.Data) == 0 {
		in.count(lose, data)
		return 0, 0
	}
	in.count(f, data)
	if f.has(corrupt) {
		bit := d.random.IntN(8 * len(p.Data))
		p.Data[bit/8] ^= 1 << (bit % 8)
	}
	if f.has(mark) {
		p.Class |= softroce.CongestionExperienced
	}
	if f.has(reorder) {
		late = minLate + time.Duration(d.random.Int64N(int64(maxLate-minLate)))
	}
	if f.has(duplicate) {
		return 2, late
	}
	return 1, late
}

func isData(packet []byte) bool {
	if len(packet) < roce.BTHSize {
		return false
	}
	op := roce.Opcode(packet[0])
	return op.IsSend() || (op ^ roce.Extended).IsSend() || op == roce.UDSendOnly
}
