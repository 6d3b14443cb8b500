package rc

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// minProbe is how long a queue pair on hardware may be without progress before it is probed.
const minProbe = 10 * time.Millisecond

// A probe is an empty SEND. If the packet before it was lost it draws a NAK, whereas the NIC's
// timer is seconds long, for the sake of outages. A sender probes for its records. For chunks
// the receiver asks, since every SEND there needs a receive of its own, in its turn.
type probes struct {
	// awaitsProbe says that such a receive is posted.
	awaitsProbe bool
	// probeDue says that the peer has one, which follows those of probeAfter more chunks.
	probeDue                 bool
	probeAfter, postedProbes int
}

// probeAt is when to ask for the completion of records, which also frees what they hold.
func (l *link) probeAt() cc.Time {
	wait := minProbe
	if since := l.quietSince[forRecords]; since != 0 {
		wait = max(wait, l.signalledAt.Sub(since))
	}
	return l.signalledAt.Add(wait)
}

// askForProbe does so if a chunk is late, and returns when there is more to do.
func (l *link) askForProbe(now cc.Time) cc.Time {
	if l.landing.Len() == 0 || !l.mayPostLanding() || l.awaitsProbe || l.owed.chunks > 0 || l.peerIsSoft {
		return cc.Never
	}
	at := l.quietSince[forLandings].Add(minProbe)
	if now >= at {
		l.awaitsProbe, l.owed.probe = true, true
		l.shared.recvs = append(l.shared.recvs, verbs.Recv{ID: probeRecv.id(0)})
		l.check(l.postRecvs(l.chunkQP))
	}
	return at
}

// addProbe prepares the probe that the peer has asked for, if its turn has come.
func (l *link) addProbe() bool {
	if !l.probeDue || l.probeAfter > 0 {
		return false
	}
	l.shared.sends = append(l.shared.sends, verbs.Send{ID: probeSend.id(0), Signaled: true})
	l.probeDue = false
	l.postedProbes++
	return true
}
