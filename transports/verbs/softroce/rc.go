package softroce

import (
	"cmp"
	"errors"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/internal/flow"
	"github.com/verbatim-rpc/verbatim/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/roce"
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
	rc := &connection{
		qp: qp, out: &qp.device.out, route: route, remoteQP: uint32(c.RemoteQP), mtu: c.MTU,
		softPeer: c.Flow.SoftPeer, selective: scheme.Selective, trimming: scheme.Trimming,
		requester: requester{sendPSN: roce.PSN(c.SendPSN), retries: c.Retries, rnrRetries: c.RNRRetries},
		responder: responder{recvPSN: roce.PSN(c.RecvPSN)},
	}
	if scheme.Selective || c.Flow.Echo {
		rc.extended = roce.Extended
	}
	rc.sender.Init(flow.Config{
		Path: cc.Path{
			MTU: cc.Bytes(c.MTU), RTT: cmp.Or(c.Flow.Path.RTT, defaultRTT),
			MaxWindow: cmp.Or(c.Flow.Path.MaxWindow, defaultWindow),
		},
		Controller: c.Flow.Controller, Scheme: scheme,
		MaxTimeout: cmp.Or(c.Timeout, defaultTimeout), Echoes: rc.extended != 0, Timing: qp.device.timing,
	})
	rc.receiver.Timing = qp.device.timing
	qp.rc = rc
	return nil
}

// receive takes one packet, and reports whether it made sense.
func (c *connection) receive(now cc.Time, p *packet) bool {
	op := p.Opcode ^ c.extended
	switch {
	case op.IsSend():
		ok := c.receiveSend(now, op, p)
		c.qp.wake(c.responseDeadline())
		return ok
	case p.Trimmed:
		return false
	case op == roce.Acknowledge:
		return c.receiveAck(now, p)
	case p.Opcode == roce.TrimNotice && c.trimming:
		return c.receiveTrimNotice(now, p)
	case p.Opcode == roce.CNP:
		c.sender.Notified(now)
		return true
	}
	return false
}

func (c *connection) flush(now cc.Time) cc.Time {
	more := !c.qp.failed && c.request(now)
	c.respond(now)
	switch {
	case c.qp.failed:
		return cc.Never
	case more:
		return wheel.Now
	}
	return min(c.sender.Deadline(), c.responseDeadline())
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
