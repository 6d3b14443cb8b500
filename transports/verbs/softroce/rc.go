package softroce

import (
	"cmp"
	"errors"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// What a connection assumes when its verbs.Connection does not say.
const (
	defaultWindow  = 128 << 10 // fits a socket buffer of Linux's default size
	defaultRTT     = time.Millisecond
	defaultTimeout = 500 * time.Millisecond
)

// A connection is the state of a connected RC queue pair. Its two halves are in
// requester.go and responder.go.
type connection struct {
	qp       *queuePair
	out      *outbox
	route    *route
	remoteQP uint32
	mtu      int

	softPeer bool
	// extended is roce.Extended or 0, to be added to opcodes.
	extended            roce.Opcode
	selective, trimming bool
	multipath           bool
	// telemetry is the field of the last packet, and reservation the receiver's
	// half of one. They are nil on a connection without.
	telemetry   []byte
	reservation *reservation
	// plain says that all data takes route as it is.
	plain bool

	requester
	responder
}

func (qp *queuePair) Connect(c verbs.Connection) error {
	if qp.kind != verbs.RC || qp.rc != nil || qp.failed {
		return errors.New("softroce: only a new RC queue pair can be connected")
	}
	route, err := qp.device.newRoute(c.Remote, c.Class)
	if err = errors.Join(err, checkMTU(c.MTU)); err != nil {
		return err
	}
	scheme := c.Flow.Recovery
	if scheme.New == nil {
		scheme = recovery.GoBackN
	}
	if err := checkFlow(&c.Flow); err != nil {
		return err
	}
	rc := &connection{
		qp: qp, out: &qp.device.out, route: route, remoteQP: uint32(c.RemoteQP), mtu: c.MTU,
		softPeer: c.Flow.SoftPeer, selective: scheme.Selective, trimming: scheme.Trimming, multipath: c.Flow.Multipath,
		requester: requester{sendPSN: roce.PSN(c.SendPSN), retries: c.Retries, rnrRetries: c.RNRRetries, reads: c.Reads},
		responder: responder{recvPSN: roce.PSN(c.RecvPSN)},
	}
	if scheme.Selective || c.Flow.Echo || c.Flow.Telemetry {
		rc.extended = roce.Extended
	}
	rc.sender.Init(flow.Config{
		Path: cc.Path{
			MTU: cc.Bytes(c.MTU), RTT: cmp.Or(c.Flow.Path.RTT, defaultRTT),
			MaxWindow: cmp.Or(c.Flow.Path.MaxWindow, defaultWindow), MaxPaced: c.Flow.Path.MaxPaced,
		},
		Controller: c.Flow.Controller, Scheme: scheme,
		MaxTimeout: cmp.Or(c.Timeout, defaultTimeout), Echoes: rc.extended != 0, Multipath: rc.multipath, Timing: qp.device.timing,
	})
	rc.receiver.Timing = qp.device.timing
	if c.Flow.Telemetry {
		rc.telemetry = make([]byte, roce.TelemetrySize)
	}
	if terms := rc.sender.Reserved(); terms != nil {
		rc.reserve(terms)
	}
	rc.plain = !rc.multipath && rc.telemetry == nil && rc.reservation == nil
	qp.rc = rc
	for i := range qp.sends.Len() { // after Restart
		rc.number(qp.sends.At(i))
		qp.wake(wheel.Now)
	}
	return nil
}

// Restart leaves a queue pair of SENDs unconnected. Its requests start anew after the next Connect.
func (qp *queuePair) Restart() error {
	qp.rc = nil
	for i := range qp.recvs.Len() {
		r := qp.recvs.At(i)
		*r = recvRequest{id: r.id, head: r.head, into: r.into}
	}
	return nil
}

// Skip follows Restart. It completes the oldest sends, as long as their IDs are below before.
func (qp *queuePair) Skip(before uint64) {
	for qp.sends.Len() > 0 && qp.sends.At(0).id < before {
		qp.finishSend(verbs.Success)
	}
}

func checkFlow(f *verbs.Flow) error {
	_, reserved := f.Controller.(*cc.Reserved)
	switch paths, _ := flow.Paths(f.Controller); {
	case (reserved || f.Telemetry || f.Multipath) && !f.SoftPeer:
		return errors.New("softroce: reservations, telemetry and multipath need a soft device as the peer")
	case f.Multipath && (paths < 2 || !f.Recovery.Selective):
		return errors.New("softroce: multipath needs a controller that steers, and a selective recovery scheme")
	}
	return nil
}

// receive takes one packet, and reports whether it made sense.
func (c *connection) receive(now cc.Time, p *packet) bool {
	op := p.Opcode ^ c.extended
	switch {
	case op.IsSend() || op.IsWrite() && c.qp.domain != nil:
		ok := c.receiveSend(now, op, p)
		c.notify = c.receiver.TakeNotification() || c.notify
		if ok && !c.plain && !p.Trimmed {
			c.note(now, p)
		} else if ok && c.reservation != nil {
			c.noteTrimmed(now, p)
		}
		c.qp.wake(c.responseDeadline())
		return ok
	case op.IsReadResponse():
		return c.reader != nil && c.receiveResponse(now, op, p)
	case p.Trimmed:
		return false
	case op == roce.ReadRequest && c.qp.domain != nil:
		c.qp.wake(wheel.Now)
		return c.receiveReadRequest(now, p)
	case op == roce.Acknowledge:
		return c.receiveAck(now, p)
	case p.Opcode == roce.TrimNotice && c.trimming:
		return c.receiveTrimNotice(now, p)
	case p.Opcode == roce.ReserveRequest && c.reservation != nil:
		return c.receiveRequest(now, p)
	case p.Opcode == roce.ReserveGrant && c.reservation != nil:
		return c.receiveGrant(now, p)
	case p.Opcode == roce.CNP:
		c.sender.Notified(now)
		return true
	}
	return false
}

func (c *connection) flush(now cc.Time) cc.Time {
	more := !c.qp.failed && c.request(now)
	if c.responses.Len() > 0 && !c.qp.failed && c.sendResponses(now) {
		return wheel.Now // an acknowledgement that overtook them would say that they were lost
	}
	c.respond(now)
	deadline := cc.Never
	if c.reservation != nil {
		deadline = c.flushReservation(now)
	}
	switch {
	case c.qp.failed:
		return cc.Never
	case more:
		return wheel.Now
	}
	return min(deadline, c.sender.Deadline(), c.responseDeadline())
}

func (c *connection) header(op roce.Opcode, psn roce.PSN) roce.BTH {
	return roce.BTH{Opcode: op, DestQP: c.remoteQP, PSN: psn}
}

// extend returns the packet number that is nearest to near and has this PSN, in
// a flow whose packet 0 had the PSN start.
func extend(psn, start roce.PSN, near flow.Seq) (flow.Seq, bool) {
	seq := int64(near) + int64(psn.Sub(start.Add(uint64(near))))
	return flow.Seq(seq), seq >= 0
}
