package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// A path loses packets if its sender has had to resend leastResent, and lossShare of all. A sender also
// resends while its peer waits for a core. Only the peer can tell, so without its page it takes blindShare.
const (
	leastResent           = 8
	lossShare, blindShare = 0.005, 0.02
)

// A tally is of one direction of a connection.
type tally struct{ packets, resent, duplicates uint64 }

func (t tally) since(earlier tally) tally {
	less := func(a, b uint64) uint64 { return a - min(a, b) }
	return tally{less(t.packets, earlier.packets), less(t.resent, earlier.resent), less(t.duplicates, earlier.duplicates)}
}

func (t tally) needed() uint64 { return t.resent - min(t.resent, t.duplicates) }

func (t tally) exceeds(share float64) bool {
	return t.needed() >= leastResent && float64(t.needed()) >= share*float64(t.packets)
}

// A direction has the counts of a sender and of its receiver, at the last look and at the first. All but
// the sender's last may be nil.
type direction struct{ sender, receiver, senderEarlier, receiverEarlier *snapshot.Traffic }

func tallyOf(sender, receiver *snapshot.Traffic) tally {
	t := tally{packets: sender.Packets, resent: sender.Retransmissions, duplicates: sender.Spurious}
	if receiver != nil {
		t.duplicates += receiver.Duplicates
	}
	return t
}

// loss describes the losses, if they matter. It judges by what was sent between the two looks,
// unless that is too little to tell.
func (d direction) loss() (line string, past bool) {
	t, when, share := tallyOf(d.sender, d.receiver), "since it connected", lossShare
	if d.receiver == nil {
		share = blindShare
	}
	if d.senderEarlier != nil && (d.receiver == nil) == (d.receiverEarlier == nil) {
		recent := t.since(tallyOf(d.senderEarlier, d.receiverEarlier))
		if recent.exceeds(share) || share*float64(recent.packets) >= leastResent {
			t, when = recent, "while it was watched"
		}
		past = recent.needed() == 0
	}
	if !t.exceeds(share) {
		return "", false
	}
	line = fmt.Sprintf("resent %d of %d packets (%.1f%%) %s", t.resent, t.packets, 100*float64(t.resent)/float64(max(t.packets, 1)), when)
	if d.receiver == nil {
		return line + "; a peer that is short of CPU causes that too, so add its URL to be sure", past
	}
	if t.duplicates > 0 {
		line += fmt.Sprintf(", and %d arrived twice", t.duplicates)
	}
	return line, past
}

func trafficOf(p *snapshot.Process, ends snapshot.Ends) *snapshot.Traffic {
	if c := connection(p, ends); c != nil {
		return &c.Traffic
	}
	return nil
}

func (a *analysis) findLoss() {
	for _, s := range a.read {
		for _, c := range s.Now.Connections {
			if c.Retransmissions < leastResent || a.silent(c.Ends) {
				continue
			}
			d := direction{sender: &c.Traffic, senderEarlier: trafficOf(s.Earlier, c.Ends)}
			if strings.HasPrefix(c.Way, "tcp") { // the sender knows its own needless resends
				d.receiver, d.receiverEarlier = new(snapshot.Traffic), new(snapshot.Traffic)
			} else if peer := a.peerOf(c.Ends); peer != nil {
				d.receiver, d.receiverEarlier = trafficOf(peer.Now, c.Mirror()), trafficOf(peer.Earlier, c.Mirror())
			}
			if line, past := d.loss(); line != "" {
				a.add(Finding{
					Cause: PacketLoss, Blamed: c.Server, past: past,
					Sentence: fmt.Sprintf("The network loses packets between %s and the server at %s, and calls wait while they are resent.", c.Client, c.Server),
					Evidence: []string{fmt.Sprintf("Over %s, %s, the %s, %s.", c.Way, s.Name, c.Side, line)},
				})
			}
		}
	}
}

func trafficTo(flows []snapshot.Flow, rank int) *snapshot.Traffic {
	if i := slices.IndexFunc(flows, func(f snapshot.Flow) bool { return f.To == rank }); i >= 0 {
		return &flows[i].Traffic
	}
	return nil
}

// findLossyFlows is for those whose links are not known.
func (a *analysis) findLossyFlows(j job) {
	for _, r := range j {
		for _, f := range r.Flows {
			if f.Retransmissions < leastResent || f.Path != nil {
				continue
			}
			from, d := r.Rank.Rank, direction{sender: &f.Traffic, senderEarlier: trafficTo(r.earlier, f.To)}
			if i := slices.IndexFunc(j, func(peer rank) bool { return peer.Rank.Rank == f.To }); i >= 0 {
				d.receiver, d.receiverEarlier = trafficTo(j[i].Flows, from), trafficTo(j[i].earlier, from)
			}
			if line, past := d.loss(); line != "" {
				link := fmt.Sprintf("the link between ranks %d and %d", min(from, f.To), max(from, f.To))
				a.add(Finding{
					Cause: PacketLoss, Blamed: link, past: past, Sentence: fmt.Sprintf("The job waits for %s, which loses packets.", link),
					Evidence: []string{fmt.Sprintf("Toward rank %d, %s %s.", f.To, r.name(), line)},
				})
			}
		}
	}
}
