package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A feedSetup is one attempt at a feed.
type feedSetup struct {
	*Sender
	feed *sharedFeed
	wait time.Duration
}

type answer struct {
	from *connection
	note
}

// run sets the feed up and puts it in use, without the members that were left out.
func (d *feedSetup) run(ctx context.Context, left refusals) (err error) {
	s, t := d.Sender, d.feed
	s.mu.Lock()
	s.feedSetup = t
	s.mu.Unlock()
	err = d.connect(ctx)
	if err == nil {
		err = d.probe(ctx)
	}
	s.mu.Lock()
	s.feedSetup = nil
	if err == nil {
		err = d.activate(left)
	}
	s.mu.Unlock()
	if err != nil {
		t.close()
	}
	return err
}

func (d *feedSetup) activate(left refusals) error {
	s, t := d.Sender, d.feed
	for _, l := range t.connections {
		if l.member.connection != l || l.draining() {
			return refusals{l: errors.New("it went down")}
		}
	}
	for l, cause := range left {
		s.expel(l, cause)
	}
	for _, l := range t.connections {
		l.shared = true
	}
	s.feed, t.first, t.next, t.startCost = t, s.next, s.next, s.cost
	s.cause = causeOf(t.skipped)
	s.setWay(t.way())
	s.announce()
	return nil
}

// connect has every end open a queue pair, and joins them.
func (d *feedSetup) connect(ctx context.Context) error {
	t := d.feed
	members := make([]mcast.Member, len(t.connections))
	for i, l := range t.connections {
		members[i] = mcast.Member{Connection: l.info, Switches: append([]string{d.cfg.Switch}, d.cfg.Below[l.member.target]...)}
	}
	var err error
	if t.end, err = mcast.NewSender(mcast.FeedOptions{Mode: t.mode, Options: d.cfg.Options, Transports: d.cfg.Transports}, members); err != nil {
		return err
	}
	answers, err := d.ask(ctx, noteOffer, 2*d.wait, func(int) note { return note{Kind: notePrepare, Mode: t.mode, Terms: t.end.Terms()} })
	if err != nil {
		return err
	}
	offers := make([]mcast.Endpoint, len(answers))
	for i, l := range t.connections {
		offers[i] = answers[i].Endpoint
		if err := offers[i].Check(); err != nil {
			return refusals{l: violation("%v", err)}
		}
	}
	bounded, cancel := context.WithTimeout(ctx, 2*d.wait)
	defer cancel()
	peers, err := t.end.Connect(bounded, offers)
	if err != nil {
		return err
	}
	var key []byte
	var ownKeys [][]byte
	if slices.ContainsFunc(t.connections, func(l *connection) bool { return l.info.Sealed }) {
		key = newKey()
		for range t.connections {
			ownKeys = append(ownKeys, newKey())
		}
	}
	if t.guard, err = newGuard(key, ownKeys...); err != nil {
		return err
	}
	_, err = d.ask(ctx, noteReady, 2*d.wait, func(i int) note {
		n := note{Kind: noteConnect, Terms: t.end.Terms(), Endpoint: peers[i], Key: key}
		if key != nil {
			n.OwnKey, n.Index, n.Tags = ownKeys[i], i, len(ownKeys)
		}
		return n
	})
	return err
}

// probe proves that full packets reach every member, and that feedback comes back.
func (d *feedSetup) probe(ctx context.Context) error {
	t, call := d.feed, mem.Get(prefixSize+probeSize+crcSize)
	defer call.Release()
	clear(call.Bytes())
	prefix{body: probeSize}.put(call.Bytes())
	t.end.Write(t.guard.protect(call))
	if _, err := d.ask(ctx, noteHeard, d.wait/2, nil); err != nil {
		return err
	}
	for deadline := time.Now().Add(d.wait / 2); ; {
		if written, delivered := t.end.Progress(); written == delivered {
			return nil
		}
		if time.Now().After(deadline) || !sleep(ctx, time.Millisecond) {
			return fmt.Errorf("%w: the members heard a probe, but their acknowledgements do not reach %v",
				transports.ErrDeadPath, t.end.Endpoint().Address.GID)
		}
	}
}

// ask sends each member its question, if there is one, and waits for their answers.
func (d *feedSetup) ask(ctx context.Context, want noteKind, wait time.Duration, question func(member int) note) ([]note, error) {
	t, silent := d.feed, refusals{}
	silence := fmt.Errorf("it did not answer in %v", wait)
	if question == nil {
		silence = fmt.Errorf("%w: a probe did not reach it in %v; check that %s", transports.ErrDeadPath, wait, d.hint())
	}
	for i, l := range t.connections {
		silent[l] = silence
		if question != nil {
			n := question(i)
			n.Feed = t.id
			l.say(n)
		}
	}
	answers, timeout := make([]note, len(t.connections)), time.After(wait)
	for len(silent) > 0 {
		select {
		case a := <-t.answers:
			if i := slices.Index(t.connections, a.from); i >= 0 && a.Kind == noteFailed {
				return nil, refusals{a.from: errors.New(a.Error)}
			} else if i >= 0 && a.Kind == want {
				answers[i] = a.note
				delete(silent, a.from)
			}
		case err := <-t.end.Failed():
			return nil, err
		case <-timeout:
			return nil, silent
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return answers, nil
}

func (d *feedSetup) hint() string {
	if group := d.feed.end.Terms().Group; group.GID.IsValid() {
		return fmt.Sprintf("it is on the sender's subnet, and that multicast to %v, UDP port %d, passes", group.GID, group.UDPPort)
	}
	return "UDP passes both ways between it and its switch, which must be on port 4791 for an RDMA device"
}
