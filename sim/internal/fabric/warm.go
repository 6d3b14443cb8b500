package fabric

import "github.com/verbatim-rpc/verbatim/internal/heap"

// A large network does not fit in the processor's cache, but what one partition uses in one window
// does. These short loops read that at the window's start, and so wait for many misses at once.

const (
	// warmPorts is how many ports there may be for each event, for it to pay to read them all.
	warmPorts = 8
	// warmDepth is how far into a queue a window is taken to get.
	warmDepth = 10
)

func (p *Partition) warmMail(box []timedEvent) {
	sum := 0
	for i := range box {
		if a, ok := box[i].event.(*arrival); ok {
			sum += int(a.Size)
		}
	}
	for i := range box {
		if a, ok := box[i].event.(*arrival); ok && a.in.host != nil {
			sum += len(a.Data) + int(a.inline[len(a.inline)-1])
		}
	}
	p.warmth += sum
}

func (p *Partition) warmPorts(events int) {
	if events*warmPorts < len(p.ports) {
		return
	}
	for _, port := range p.ports {
		heap.Touch(port)
	}
	heads := p.heads[:0]
	for _, port := range p.ports {
		if port.plain.head != nil && !port.paused {
			heads = append(heads, port.plain.head)
		}
	}
	for range warmDepth {
		for i, packet := range heads {
			if packet != nil {
				heads[i] = packet.next
			}
		}
	}
	p.heads = heads
}
