package softroce

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
)

// A reservation is what a connection keeps when its flows need their receivers' permission.
type reservation struct {
	*flow.Reservation
	// urgent is the route of requests and of speculative packets.
	urgent route
}

func (c *connection) reserve(terms *cc.Reserved) {
	wake := func() { c.qp.wake(wheel.Now) }
	c.reservation = &reservation{c.qp.device.schedule.Join(&c.sender, wake), *c.route}
	if terms.PriorityClass != 0 {
		c.reservation.urgent.class = terms.PriorityClass&^ecnMask | ect0
	}
}

func (c *connection) receiveRequest(now cc.Time, p *packet) bool {
	end, ok := extend(p.PSN, c.recvPSN, c.receiver.Expected())
	return ok && len(p.body) == 4 &&
		c.reservation.Request(now, flow.Request{End: end, RTT: time.Duration(binary.BigEndian.Uint32(p.body))})
}

func (c *connection) receiveGrant(now cc.Time, p *packet) bool {
	end, ok := extend(p.PSN, c.sendPSN, c.sender.Oldest())
	c.qp.wake(wheel.Now)
	grant := flow.Grant{End: end}
	if len(p.body) == 4 {
		grant.Extra = binary.BigEndian.Uint32(p.body)
	}
	return ok && (len(p.body) == 0 || grant.Extra != 0) && c.sender.Granted(now, grant)
}

func (c *connection) noteTrimmed(now cc.Time, p *packet) {
	if seq, ok := extend(p.PSN, c.recvPSN, c.receiver.Expected()); ok {
		c.reservation.Trimmed(now, seq)
	}
}

// flushReservation sends the request and the grant that are due, and returns when
// to come again.
func (c *connection) flushReservation(now cc.Time) cc.Time {
	r := c.reservation
	if c.qp.failed {
		r.Close(now)
		return cc.Never
	}
	if request, ok := c.sender.TakeRequest(); ok {
		headers := c.out.begin(c.header(roce.ReserveRequest, c.sendPSN.Add(uint64(request.End))), 0)
		route := c.route
		if c.sender.RequestsAreUrgent() {
			route = &r.urgent
		}
		c.out.add(now, route, binary.BigEndian.AppendUint32(headers, uint32(min(request.RTT, math.MaxUint32))), nil, 0, 0)
	}
	r.Expire(now)
	if grant, ok := r.TakeGrant(now); ok {
		headers := c.out.begin(c.header(roce.ReserveGrant, c.recvPSN.Add(uint64(grant.End))), 0)
		if grant.Extra != 0 {
			headers = binary.BigEndian.AppendUint32(headers, grant.Extra)
		}
		c.out.add(now, c.route, headers, nil, 0, 0)
	}
	return r.Deadline()
}
