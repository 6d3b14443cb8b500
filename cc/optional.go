package cc

import "time"

// A TelemetryReader is a Controller that hears from the switches on its path. Its
// Algorithm needs SignalTelemetry.
type TelemetryReader interface {
	// OnTelemetry is called before OnAck, with at least one hop, if there is news.
	// It must not keep the slice.
	OnTelemetry(hops []Hop)
}

// A Hop is what a switch's port did between two of a flow's packets. Its bytes
// include headers and other flows.
type Hop struct {
	// Rate and Elapsed are positive.
	Rate    Rate
	Elapsed time.Duration
	Sent    Bytes
	// Queue is the shorter of those that the two packets left behind.
	Queue Bytes
}

// A Steerer is a Controller that spreads its flow over paths, which are UDP source
// ports. Steer and OnDelivery are called only on connections that can do so.
type Steerer interface {
	// Paths says how many it uses, up to 256, and whether to refuse a connection that
	// has only one.
	Paths() (n int, required bool)
	// Steer picks the path of the packet that leaves now, from 0 to before n.
	Steer() uint8
	// OnDelivery is called before OnAck for each packet whose path and round trip
	// are known.
	OnDelivery(path uint8, rtt time.Duration)
}
