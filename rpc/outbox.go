package rpc

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// sendAhead is how much a stream queues before Send waits. Each message counts
	// as at least parcelCost.
	sendAhead  = 256 << 10
	parcelCost = 2 << 10
	// Up to copyUpTo, copying a message costs less than waiting for it to leave.
	copyUpTo = 32 << 10
	// A larger one is sent from where it lies, unless that takes longer than
	// patience and a nanosecond a byte. Then the rest of it is copied.
	patience = 500 * time.Microsecond
)

// An outbox is the sending half of a stream.
type outbox struct {
	conn transports.Conn
	id   transports.StreamID
	// queued is the cost of the parcels that the transport has; room is signalled
	// when it falls.
	queued atomic.Int64
	room   chan struct{}
}

func (o *outbox) init(conn transports.Conn, id transports.StreamID) {
	o.conn, o.id, o.room = conn, id, make(chan struct{}, 1)
}

// waitForRoom returns false if ctx ends first.
func (o *outbox) waitForRoom(ctx context.Context) bool {
	for o.queued.Load() >= sendAhead {
		if !o.conn.Wait(o.id, o.room, ctx.Done()) {
			return false
		}
	}
	return true
}

// send returns when the caller's memory is no longer in use.
func (o *outbox) send(ctx context.Context, p *parcel, flags transports.Flags) {
	if p.refers && p.size <= copyUpTo {
		p.flatten()
	}
	p.sender = o
	o.queued.Add(int64(parcelCost + p.size))
	if !p.send(o.conn, o.id, flags) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience+time.Duration(p.size))
	defer cancel()
	for p.pending() {
		if !o.conn.Wait(o.id, o.room, ctx.Done()) {
			break
		}
	}
	p.reclaim(o.conn)
}

func (o *outbox) sent(size int) {
	o.queued.Add(-int64(parcelCost + size))
	signal(o.room)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
