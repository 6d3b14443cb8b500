package rc

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// This file makes a link an [rdma.Resumer]. The SENDs that the peer lacks go again as they were, so
// credits stay right. Only probes are forgotten.

// resumption is the state of a link with Soft-RoCE at either end.
type resumption struct {
	agreement rdma.Agreement
	// broken says that a request has failed since the queue pairs were last restarted.
	broken bool
	// downs is the adapter's count at that time, or at set-up.
	downs int
	// restarting says that all the link's own receives are about to be posted anew.
	restarting bool
	// earlier has the counts of a soft device's flows before the present ones.
	earlier transports.Stats
}

// A skipper is a soft device's queue pair, whose requests outlast a restart.
type skipper interface{ Skip(before uint64) }

// outlasts reports whether the link can resume after a request has failed, and if so sees to that.
func (l *link) outlasts(c *verbs.Completion) bool {
	if l.resumption == nil || c.Status != verbs.Flushed && c.Status != verbs.LocalOperation || !l.noteBroken() {
		return false
	}
	if queue, slot := splitID(c.ID); queue == recordRecv && !l.ownsReceives() {
		l.check(l.refusal(l.receives.reuse(slot)))
	}
	return true
}

// noteBroken reports whether the link is going to resume.
func (l *link) noteBroken() bool {
	if !l.suspended && (!l.adapter.Info.Emulated || !l.events.Broken()) {
		return false
	}
	l.suspended, l.resumption.broken = true, true
	l.Wake()
	return true
}

// suspectStall is for Linux 6.1, where a queue pair that has failed completes nothing while an earlier SEND
// lacks its acknowledgement. Any other stall is left alone, since a slow chunk would start anew for ever.
func (l *link) suspectStall() {
	if r := l.resumption; r != nil && r.downs != l.adapter.Downs {
		l.noteBroken()
	}
}

// Suspend implements [rdma.Resumer].
func (l *link) Suspend() (own rdma.Position, err error) {
	if l.resumption == nil {
		return own, errors.New("the peer broke the protocol: it suspended a link without Soft-RoCE")
	}
	l.do(func() {
		l.suspended = true
		l.Wake()
	})
	if l.soft == nil {
		if err := errors.Join(l.recordQP.Stop(), l.chunkQP.Stop()); err != nil {
			return own, err
		}
	}
	l.do(func() {
		if l.cause == nil {
			l.check(l.restart())
		}
		own, err = rdma.Position{Records: l.recordsIn, Chunks: l.landingsDone, PSN: l.adapter.FirstSequence() % psnSpace}, l.cause
	})
	return own, err
}

// restart leaves hardware with its receives posted again, and with no sends.
func (l *link) restart() error {
	r := l.resumption
	if l.soft != nil {
		r.earlier = l.Stats()
	}
	r.restarting = true
	err := l.adapter.Restart(l.recordQP, l.chunkQP)
	r.restarting, r.broken, r.downs = false, false, l.adapter.Downs
	if err != nil || l.cause != nil || l.soft != nil {
		return err
	}
	l.probes, l.owed.probe = probes{}, false
	for i := range l.landing.Len() {
		l.shared.recvs = append(l.shared.recvs, verbs.Recv{ID: chunkRecv.id(l.landingsDone + uint64(i)), Into: l.landing.At(i).sge})
	}
	if err := l.postRecvs(l.chunkQP); err != nil || !l.ownsReceives() {
		return err
	}
	l.receives.addAll()
	return l.refusal(l.receives.post())
}

// Reconnect implements [rdma.Resumer].
func (l *link) Reconnect(own, peer rdma.Position) (err error) {
	l.do(func() {
		if l.cause == nil {
			l.check(l.skipTo(peer))
		}
		if l.adapter.Down {
			err = fmt.Errorf("the port of %s is down", l.adapter.Info.Name)
		}
		err = cmp.Or(l.cause, err)
	})
	if err != nil {
		return err
	}
	a := l.resumption.agreement
	l.psn, a.Offer.PSN = own.PSN, peer.PSN
	return l.connectBoth(a)
}

// skipTo ends the SENDs that have arrived, though their acknowledgements have not.
func (l *link) skipTo(peer rdma.Position) error {
	if peer.Records-l.recordsDone > uint64(l.inFlight.Len()) || peer.Chunks-l.chunksDone > uint64(l.postedChunks) || peer.PSN >= psnSpace {
		return errors.New("the peer broke the protocol: it resumed at a SEND that is not in flight")
	}
	if l.soft != nil {
		l.recordQP.QP.(skipper).Skip(recordSend.id(peer.Records))
		l.chunkQP.QP.(skipper).Skip(chunkSend.id(peer.Chunks))
	}
	if peer.Records > l.recordsDone {
		l.recordsSent(peer.Records - 1)
	}
	if peer.Chunks > l.chunksDone {
		l.chunksSent(l.adapter.Now(), peer.Chunks-1)
	}
	return nil
}

// Resume implements [rdma.Resumer].
func (l *link) Resume() {
	l.do(func() {
		switch {
		case l.cause != nil:
		case l.resumption.broken:
			l.events.Broken()
		default:
			l.suspended = false
			if l.soft == nil {
				l.check(errors.Join(l.resendRecords(), l.resendChunks()))
			}
			l.Wake()
		}
	})
}

func (l *link) resendRecords() error {
	s := l.shared
	for i := range l.inFlight.Len() {
		sent, first := l.inFlight.At(i), len(s.sges)
		sent.returned.probe = false
		if sent.buffer != nil {
			sge, _ := l.adapter.Memory.SGE(appendPrefix(sent.buffer.Bytes()[:0], sent.returned)[:sent.size], sent.buffer)
			s.sges = append(s.sges, sge)
		} else if sent.size > 0 {
			s.sges = append(s.sges, verbs.SGE{Data: appendPrefix(nil, sent.returned)})
		}
		s.sends = append(s.sends, verbs.Send{
			ID: recordSend.id(l.recordsDone + uint64(i)), Gather: s.sges[first:], Inline: sent.buffer == nil && sent.size > 0, Signaled: true,
		})
	}
	l.unsignalled = 0
	return l.postSends(l.recordQP)
}

func (l *link) resendChunks() error {
	for i := range l.postedChunks {
		l.addChunk(i)
	}
	return l.postSends(l.chunkQP)
}
