package fabric

import "slices"

// Cycle returns channels each of which waits for the next, and the last for the first, or nil if there are none.
func (d *Dependencies) Cycle() (cycle []Channel) {
	start := d.onCycle()
	if start < 0 {
		return nil
	}
	// A search by breadth finds the shortest way back.
	before := map[int]int{}
	for queue := []int{start}; ; queue = queue[1:] {
		if _, back := before[start]; back {
			break
		}
		for next := range d.after(queue[0]) {
			if _, seen := before[next]; !seen {
				before[next], queue = queue[0], append(queue, next)
			}
		}
	}
	for channel := start; channel != start || cycle == nil; channel = before[channel] {
		p := d.ports[channel/d.width]
		cycle = append(cycle, Channel{p.node.index, p.peer.node.index, channel % d.width})
	}
	slices.Reverse(cycle)
	return cycle
}

// onCycle returns a channel that is on one, or -1.
func (d *Dependencies) onCycle() int {
	entered, left := make([]bool, len(d.next)), make([]bool, len(d.next))
	var search func(int) int
	search = func(channel int) int {
		if left[channel] {
			return -1
		} else if entered[channel] {
			return channel
		}
		entered[channel] = true
		for next := range d.after(channel) {
			if found := search(next); found >= 0 {
				return found
			}
		}
		left[channel] = true
		return -1
	}
	for channel := range d.next {
		if found := search(channel); found >= 0 {
			return found
		}
	}
	return -1
}
