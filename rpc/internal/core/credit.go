package core

import "github.com/verbatim-rpc/verbatim/rpc/internal/quota"

const (
	// A connection starts with initialCredit of each class, or with leastCredit for calls alone
	// if the quota is short. Each grows toward mostCredit as messages have to be offered.
	leastCredit, initialCredit, mostCredit = 4 << 10, 64 << 10, 32 << 20
	// refundStep keeps small messages from taking the quota's lock.
	refundStep = 32 << 10
)

// A charge is the memory that something holds: of the quota itself, or of an allowance.
type charge struct {
	use    quota.Use
	credit bool
	size   int
}

// An allowance is the receiver's view of one class of the peer's credit. Credit is given anew
// as messages arrive and not as they are read, so that those which nobody reads hold up no others.
type allowance struct {
	// target is how much the peer should have.
	target int
	// Invariant: unspent + held <= reserved + extra. The quota has reserved as Credit, and extra
	// as the class's own use. held is the cost of the messages that came on credit.
	unspent, held, reserved, extra int
}

var (
	classUse   = [2]quota.Use{ofStreams: quota.ReadAhead, ofCalls: quota.Requests}
	classFlags = [2]frameFlags{ofCalls: flagOpen}
)

// greet gives the peer its first credit.
func (c *Conn) greet() {
	if c.serves() {
		c.quota.Take(quota.Credit, leastCredit)
		c.allowances[ofCalls] = allowance{target: leastCredit, reserved: leastCredit}
	}
	for class := range c.allowances {
		if (class == ofStreams || c.serves()) && !c.quota.HalfFull(quota.Credit) {
			c.raise(class, initialCredit)
		}
		c.refill(class)
	}
	if c.last == nil {
		c.control(frame{kind: frameCredit})
	}
}

// raise adds to the credit that the peer should have, as far as the quota has room.
func (c *Conn) raise(class, more int) {
	a := &c.allowances[class]
	target := min(a.target+more, mostCredit)
	for need := target - a.reserved; need > 0; need /= 2 {
		if c.quota.TryTake(quota.Credit, need) {
			a.reserved += need
			break
		} else if need < initialCredit {
			break
		}
	}
	a.target = min(target, a.reserved)
}

// lower halves the credit that the peer should have, and asks for the rest back.
func (c *Conn) lower(class int) {
	a := &c.allowances[class]
	if a.target > leastCredit {
		a.target = max(a.target/2, leastCredit)
		if a.unspent > a.target {
			c.control(frame{kind: frameRecall, flags: classFlags[class], value: uint32(a.target)})
		}
		c.trim(class)
	}
}

func (c *Conn) receiveReturn(f *frame) error {
	a := &c.allowances[classOf(f.flags)]
	if int(f.value) > a.unspent {
		return violation("it returned credit that it did not have")
	}
	a.unspent -= int(f.value)
	c.trim(classOf(f.flags))
	return nil
}

// spend charges a message that came on credit.
func (c *Conn) spend(class, cost int) (charge, error) {
	a := &c.allowances[class]
	if cost > a.unspent {
		return charge{}, violation("it sent more than its credit")
	}
	a.unspent, a.held = a.unspent-cost, a.held+cost
	c.refill(class)
	return charge{classUse[class], true, cost}, nil
}

// refill gives more credit once the peer has spent half.
func (c *Conn) refill(class int) {
	a := &c.allowances[class]
	need := a.target - a.unspent
	if need <= a.target/2 {
		return
	}
	room := a.reserved + a.extra - a.unspent - a.held
	if room < need*7/8 && c.quota.TryTake(classUse[class], need-room) {
		a.extra, room = a.extra+need-room, need
	}
	give := min(need, room)
	if give <= a.target/4 {
		return
	}
	a.unspent += give
	flags := classFlags[class]
	if class == ofStreams && c.quota.HalfFull(quota.ReadAhead) {
		flags |= flagScarce
	}
	c.control(frame{kind: frameCredit, flags: flags, value: uint32(give)})
}

// refund gives back what a charge holds.
func (c *Conn) refund(ch *charge) {
	switch {
	case ch.size == 0:
	case !ch.credit:
		c.quota.Give(ch.use, ch.size)
	default:
		class := ofStreams
		if ch.use == quota.Requests {
			class = ofCalls
		}
		c.allowances[class].held -= ch.size
		c.refill(class)
		c.trim(class)
	}
	ch.size = 0
}

// trim gives back to the quota what an allowance no longer needs.
func (c *Conn) trim(class int) {
	a := &c.allowances[class]
	if spare := a.extra - a.held; spare >= refundStep || spare > 0 && a.held == 0 {
		a.extra -= spare
		c.quota.Give(classUse[class], spare)
	}
	if a.reserved <= a.target {
		return
	}
	if spare := a.reserved - max(a.target, a.unspent, a.unspent+a.held-a.extra); spare > 0 {
		a.reserved -= spare
		c.quota.Give(quota.Credit, spare)
	}
}

// closeCredit leaves the allowances with what handlers still hold.
func (c *Conn) closeCredit() {
	for class := range c.allowances {
		c.allowances[class].target, c.allowances[class].unspent = 0, 0
		c.trim(class)
	}
}
