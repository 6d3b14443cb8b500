// Package shm joins two processes on one machine through shared memory. They must share a
// network namespace, and run on Linux.
//
// Each direction is a ring, which its reader polls. A writer makes a system call only if the
// reader has parked. The peer can write to the rings at any time, so whatever is read from
// them is copied out once, and checked after that. What lies in a registered arena is not
// copied to the ring, if the reader can copy it from there.
package shm

import (
	"context"

	"github.com/verbatim-rpc/verbatim/transports"
)

// Transport is the transport "shm". It has no use for the options that concern a device, a
// controller or a recovery scheme.
type Transport struct{}

// Name implements [transports.Transport].
func (Transport) Name() string { return "shm" }

// Dial implements [transports.Transport].
func (Transport) Dial(_ context.Context, s *transports.Setup) (transports.Link, error) {
	return dial(s)
}

// Accept implements [transports.Transport].
func (Transport) Accept(_ context.Context, s *transports.Setup) (transports.Link, error) {
	return accept(s)
}
