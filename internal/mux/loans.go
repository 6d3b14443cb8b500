package mux

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// maxLenders is the most receive buffers that messages are lent from at once. A small
// message pins its whole buffer, and is charged only for itself.
const maxLenders = 8

// A loan is 0, or names a lender. It rides in a receipt, above the bits of the credit.
type loan uint32

const (
	loanShift  = 24
	creditMask = 1<<loanShift - 1
)

// loans counts the unreleased messages in each receive buffer.
type loans struct {
	counts [maxLenders]int32
	// lenders[i] is set while counts[i] is not 0.
	lenders [maxLenders]*mem.Buffer
	latest  int
}

// begin sets lent, if a message may be lent from owner.
func (l *loans) begin(owner *mem.Buffer, lent *loan) bool {
	if owner == nil {
		return false
	}
	if l.lenders[l.latest] != owner {
		free := slices.Index(l.counts[:], 0)
		if free < 0 {
			return false
		}
		l.latest, l.lenders[free] = free, owner
	}
	l.counts[l.latest]++
	*lent = loan(l.latest+1) << loanShift
	return true
}

func (l *loans) end(r transports.Receipt) {
	if i := int(r.Credit>>loanShift) - 1; i >= 0 {
		if l.counts[i]--; l.counts[i] == 0 {
			l.lenders[i] = nil
		}
	}
}
