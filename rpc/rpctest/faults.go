package rpctest

import (
	"time"

	"github.com/verbatim-rpc/verbatim/transports/netem"
)

// Faults say what happens to the packets of rc and ud, in each direction. They
// strike at the server's socket, so they reach every client, in any process. The
// transports shm and tcp, and the set-up of connections, are not touched.
type Faults struct {
	// Loss, Duplicate, Reorder and Corrupt are chances per packet, from 0 to 1.
	// Reorder holds a packet back for up to 200 µs, and Corrupt flips one bit.
	Loss, Duplicate, Reorder, Corrupt float64
	// Mark is the chance of an ECN mark, as from a congested switch.
	Mark float64
	// Trim is the chance that a data packet loses its payload, as at a full switch.
	// One that cannot be trimmed is lost.
	Trim float64
	// Delay holds every packet back, and so adds twice itself to a round trip.
	Delay time.Duration
}

// SetFaults replaces the faults, at any time. The zero value heals the network.
func (s *Server) SetFaults(f Faults) {
	s.t.Helper()
	for _, chance := range []float64{f.Loss, f.Duplicate, f.Reorder, f.Corrupt, f.Mark, f.Trim} {
		if valid := chance >= 0 && chance <= 1 && f.Delay >= 0; !valid {
			s.t.Errorf("rpctest: chances must be from 0 to 1 and the delay not negative: %+v", f)
			return
		}
	}
	s.injector.Set(netem.Faults{
		Loss: f.Loss, Duplicate: f.Duplicate, Reorder: f.Reorder, Corrupt: f.Corrupt,
		Mark: f.Mark, Trim: f.Trim, Delay: f.Delay,
	})
}

// Counts are numbers of packets at the server's socket.
type Counts struct {
	// Sent and Received count before any fault.
	Sent, Received uint64
	// The rest add up both directions.
	Lost, Duplicated, Reordered, Corrupted, Marked, Trimmed uint64
}

// Counts returns what has passed since the server started.
func (s *Server) Counts() Counts {
	c := s.injector.Counts()
	return Counts{
		Sent: c.Sent, Received: c.Received, Lost: c.Lost, Duplicated: c.Duplicated,
		Reordered: c.Reordered, Corrupted: c.Corrupted, Marked: c.Marked, Trimmed: c.Trimmed,
	}
}
