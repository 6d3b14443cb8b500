package verbstest

import (
	"encoding/binary"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// rnrDelay is how long a sender waits after a receiver-not-ready NAK.
const rnrDelay = 640 * time.Microsecond

// advance lets a random number of sends leave, and of those that have left
// complete. So buffers are read late, and a reply can beat the completion of
// its request.
func (qp *fakeQP) advance() {
	if qp.sends.Len() == 0 {
		return
	}
	d := qp.device
	for range d.some(qp.sends.Len() - qp.sent) {
		if qp.cq.overrun {
			qp.fail()
		}
		if qp.failed || qp.waiting && d.now < qp.retryAt {
			break
		}
		left, status := qp.transmit(qp.sends.At(qp.sent))
		if status != verbs.Success && !qp.failed {
			qp.acknowledge(qp.sent)
			qp.finishSend(status)
			qp.fail()
		}
		if !left || qp.failed {
			break
		}
		d.counters.Sends++
		d.noteAccess(qp.sends.At(qp.sent).inline)
		for _, sge := range qp.sends.At(qp.sent).gather {
			d.noteAccess(sge.Data)
		}
		qp.sent++
		qp.timeouts, qp.naks, qp.waiting = 0, 0, false
	}
	qp.acknowledge(d.some(qp.sent))
}

// some returns n half of the time, and otherwise anything from 0 to n.
func (d *FakeDevice) some(n int) int {
	return min(n, d.fabric.random.IntN(2*n+1))
}

func (qp *fakeQP) acknowledge(n int) {
	for range n {
		qp.finishSend(verbs.Success)
	}
	qp.sent -= n
}

func (qp *fakeQP) deadline() cc.Time {
	switch {
	case qp.sends.Len() == 0:
		return cc.Never
	case qp.waiting && qp.sent == 0:
		return qp.retryAt
	}
	return qp.device.now - 1
}

// transmit tries a send once. If it neither left nor failed, it is to be retried.
func (qp *fakeQP) transmit(s *pendingSend) (left bool, status verbs.Status) {
	d := qp.device
	if d.down && d.info.Emulated {
		return false, verbs.LocalOperation
	}
	for _, sge := range s.gather {
		if !d.mayAccess(sge) {
			return false, verbs.LocalProtection
		}
	}
	if sum := checksum(s.gather); sum != s.checksum && s.op != verbs.OpRead {
		_ = d.misuse("the memory of send %d on queue pair %d changed before it completed", s.id, qp.num)
		s.checksum = sum
	}
	if qp.kind == verbs.UD {
		status = qp.transmitDatagram(s)
		return status == verbs.Success, status
	}
	return qp.transmitMessage(s)
}

func (qp *fakeQP) transmitMessage(s *pendingSend) (left bool, status verbs.Status) {
	d, conn := qp.device, &qp.conn
	// Forever is 7, which is also where hardware stops.
	if qp.timeouts > conn.Retries {
		return false, verbs.RetryExceeded
	}
	peer := d.reach(conn.Remote, conn.RemoteQP)
	if peer == nil || !peer.expects(qp) {
		qp.timeouts++
		qp.retryAt, qp.waiting = d.now.Add(hardwareTimeout(conn.Timeout)), true
		return false, verbs.Success
	}
	if peer.conn.MTU != conn.MTU && s.length > min(peer.conn.MTU, conn.MTU) {
		err := d.misuse("queue pair %d has MTU %d, and its peer %d", qp.num, conn.MTU, peer.conn.MTU)
		peer.fail()
		peer.device.raise(verbs.Event{Kind: verbs.QPFailed, QP: peer.num, Cause: err.Error()})
		return false, verbs.RemoteInvalid
	}
	if s.op == verbs.OpWrite && d.delaysWrites {
		d.counters.Delayed++
		qp.retryAt, qp.waiting = d.now.Add(rnrDelay), true
		return false, verbs.Success
	}
	if s.op != verbs.OpSend {
		if status := peer.serve(s, conn.Reads); status != verbs.Success {
			return false, status
		}
		qp.advancePSN(peer, s)
		return true, verbs.Success
	}
	if peer.recvs.Len() == 0 {
		peer.device.counters.NotReady++
		qp.naks++
		if conn.RNRRetries != verbs.Forever && qp.naks > conn.RNRRetries {
			return false, verbs.RNRRetryExceeded
		}
		qp.retryAt, qp.waiting = d.now.Add(rnrDelay), true
		return false, verbs.Success
	}
	switch peer.land(nil, s, 0) {
	case verbs.LocalLength:
		return false, verbs.RemoteInvalid
	case verbs.LocalProtection:
		return false, verbs.RemoteOperation
	}
	qp.advancePSN(peer, s)
	return true, verbs.Success
}

func (qp *fakeQP) advancePSN(peer *fakeQP, s *pendingSend) {
	conn := &qp.conn
	packets := max(1, (s.length+conn.MTU-1)/conn.MTU)
	conn.SendPSN = (conn.SendPSN + uint32(packets)) & psnMask
	peer.conn.RecvPSN = conn.SendPSN
}

// expects reports whether the sender's next packet is the one that qp awaits.
func (qp *fakeQP) expects(sender *fakeQP) bool {
	return qp.connected && qp.conn.Remote == sender.device.info.Address &&
		qp.conn.RemoteQP == sender.num && qp.conn.RecvPSN == sender.conn.SendPSN
}

func hardwareTimeout(wish time.Duration) time.Duration {
	timeout := 2 * 4096 * time.Nanosecond
	for timeout < min(wish, time.Hour) {
		timeout *= 2
	}
	return timeout
}

func (qp *fakeQP) transmitDatagram(s *pendingSend) verbs.Status {
	d := qp.device
	if s.route.closed {
		_ = d.misuse("the route of datagram %d was closed before it was sent", s.id)
		return verbs.LocalProtection
	}
	if s.length > d.info.MTU {
		_ = d.misuse("datagram %d has %d bytes, and the MTU is %d", s.id, s.length, d.info.MTU)
		return verbs.LocalLength
	}
	peer := d.reach(s.route.to, s.remoteQP)
	switch {
	case peer == nil || peer.kind != verbs.UD || s.length > peer.device.info.MTU:
	case d.fabric.random.Float64() < d.config.DatagramLoss:
	case peer.recvs.Len() == 0:
		peer.device.counters.NotReady++
	default:
		prefix := d.prefix(s)
		peer.land(prefix[:], s, qp.num)
	}
	return verbs.Success
}

// prefix returns what precedes a datagram in its receive buffer: an IPv4 header
// on RoCEv2, and noise wherever a NIC promises nothing.
func (d *FakeDevice) prefix(s *pendingSend) (prefix [verbs.PrefixSize]byte) {
	for i := 0; i < len(prefix); i += 8 {
		binary.LittleEndian.PutUint64(prefix[i:], d.fabric.random.Uint64())
	}
	if d.info.InfiniBand {
		return prefix
	}
	const ect0, udp, headers = 0b10, 17, 20 + 8 + 12 + 8 + 4 // IP, UDP, BTH, DETH, ICRC
	ip := prefix[20:]
	ip[0], ip[1], ip[8], ip[9] = 0x45, s.route.class.Traffic&^0b11|ect0, 64, udp
	binary.BigEndian.PutUint16(ip[2:], uint16(headers+(s.length+3)&^3))
	from, to := d.info.Address.GID.As4(), s.route.to.GID.As4()
	copy(ip[12:], from[:])
	copy(ip[16:], to[:])
	return prefix
}

// land puts a message into the oldest receive, and returns how that completed.
func (qp *fakeQP) land(prefix []byte, s *pendingSend, source verbs.QPN) verbs.Status {
	r := qp.recvs.Pop()
	status := verbs.Success
	if len(prefix)+s.length > len(r.Into.Data) {
		status = verbs.LocalLength
	} else if len(r.Into.Data) > 0 && !qp.device.mayAccess(r.Into) {
		status = verbs.LocalProtection
	}
	if status != verbs.Success {
		qp.recvs.cq.pushFailure(&qp.recvQueue, qp.num, r.ID, status)
		qp.fail()
		return status
	}
	data := append(append(r.Into.Data[:0], prefix...), s.inline...)
	for _, sge := range s.gather {
		data = append(data, sge.Data...)
	}
	qp.device.counters.Receives++
	qp.device.noteAccess(data)
	qp.recvs.cq.push(&qp.recvQueue, verbs.Completion{
		ID: r.ID, QP: qp.num, Received: true, Length: len(data), SourceQP: source &^ qp.device.config.LostQPBits,
	})
	return verbs.Success
}
