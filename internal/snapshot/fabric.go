package snapshot

import "time"

// A Link is one direction of a cable, as the counters of its two ends show it. Only the simulator
// has a source of these.
type Link struct {
	From, To string
	// ToHost says that nothing lies beyond it.
	ToHost bool
	// Errors counts the packets that arrived damaged, and Marks those that were marked as they left.
	Packets, Errors, Marks uint64
	// Paused is the share of the time for which To has kept From from sending.
	Paused float64
	// Wait is how long a packet has waited to leave by it, on average.
	Wait time.Duration
}

func (l Link) String() string { return l.From + " -> " + l.To }
