package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// A class loses turns whenever its heads are blocked. It is behind once it has missed behindFrames, and
// can make up for maxLagFrames, which must outlast such a block.
const behindFrames, maxLagFrames = 32, 256

// An arbiter shares a port among service classes by their weights, and among a class's lanes in turn.
// A slot is a lane of a class.
type arbiter struct {
	classes []serviceClass
	// order has the classes that have had least for their weights first.
	order []uint8
	// width is the number of lanes in a class.
	width int
	frame float64
}

type serviceClass struct {
	// had is its bytes over its weight.
	weight, had float64
	// next is the lane whose turn it is.
	next int
}

func newArbiter(weights []float64, width int, frame cc.Bytes) arbiter {
	a := arbiter{width: width, frame: float64(frame)}
	for i, weight := range weights {
		a.classes, a.order = append(a.classes, serviceClass{weight: weight}), append(a.order, uint8(i))
	}
	return a
}

// slot returns the one of a class that comes after so many turns.
func (a *arbiter) slot(class uint8, turns int) int {
	lane := a.classes[class].next + turns
	if lane >= a.width {
		lane -= a.width
	}
	return int(class)*a.width + lane
}

func (a *arbiter) served(slot int, size cc.Bytes) {
	c := &a.classes[slot/a.width]
	c.next = (slot + 1) % a.width
	if len(a.classes) == 1 {
		return
	}
	c.had += float64(size) / c.weight
	for i := range a.classes {
		a.classes[i].had = max(a.classes[i].had, c.had-a.lag(&a.classes[i], maxLagFrames))
	}
	for i := range a.order {
		for ; i > 0 && a.classes[a.order[i]].had < a.classes[a.order[i-1]].had; i-- {
			a.order[i], a.order[i-1] = a.order[i-1], a.order[i]
		}
	}
}

func (a *arbiter) behind(class uint8) bool {
	c, leader := &a.classes[class], &a.classes[a.order[len(a.order)-1]]
	return leader.had-c.had > a.lag(c, behindFrames)
}

// lag is how far a class trails when it has missed so many frames. It allows for one frame of the lightest class, whose weight is 1.
func (a *arbiter) lag(c *serviceClass, frames float64) float64 {
	return a.frame * (1 + frames/c.weight)
}
