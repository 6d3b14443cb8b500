package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A setup is one attempt at a feed. Its errors are failures if leaving some members out might help.
type setup struct {
	sender *Sender
	*feed
	wait time.Duration
}

func (d setup) run(ctx context.Context) error {
	connect := d.connectQueuePairs
	if d.mode == mcast.Chain {
		connect = d.connectChain
	}
	hint, err := connect(ctx)
	if err != nil {
		return err
	}
	return d.probe(ctx, hint)
}

// ask puts a question about the feed to each of its members.
func (d setup) ask(ctx context.Context, question func(member int) note) ([]note, error) {
	answers, failed := askAll(ctx, d.connections, 2*d.wait, func(i int) note {
		n := question(i)
		n.Feed = d.id
		return n
	})
	if len(failed) > 0 {
		return nil, failed
	}
	return answers, nil
}

// connectQueuePairs has every end open a queue pair, and joins them. It returns what to check if no
// packet gets through.
func (d setup) connectQueuePairs(ctx context.Context) (hint string, _ error) {
	cfg := &d.sender.cfg
	members := make([]mcast.Member, len(d.connections))
	for i, conn := range d.connections {
		members[i] = mcast.Member{Connection: conn.info, Switches: append([]string{cfg.Switch}, cfg.Below[conn.member.target]...)}
	}
	end, err := mcast.NewSender(mcast.FeedOptions{Mode: d.mode, Options: cfg.Options, Transports: cfg.Transports}, members)
	if err != nil {
		return "", err
	}
	d.source = end
	answers, err := d.ask(ctx, func(int) note { return note{Kind: notePrepare, Mode: d.mode, Terms: end.Terms()} })
	if err != nil {
		return "", err
	}
	offers := make([]mcast.Endpoint, len(answers))
	for i, conn := range d.connections {
		offers[i] = answers[i].Endpoint
		if err := offers[i].Check(); err != nil {
			return "", failures{conn: violation("%v", err)}
		}
	}
	bounded, cancel := context.WithTimeout(ctx, 2*d.wait)
	defer cancel()
	peers, err := end.Connect(bounded, offers)
	if err != nil {
		return "", err
	}
	d.way.info.Device, d.way.stats = end.Device(), end.Stats
	hint = "UDP passes both ways between it and its switch, which must be on port 4791 for an RDMA device"
	if group := end.Terms().Group; group.GID.IsValid() {
		hint = fmt.Sprintf("it is on the sender's subnet, and that multicast to %v, UDP port %d, passes", group.GID, group.UDPPort)
	}
	return hint, d.connectMembers(ctx, func(i int) note { return note{Terms: end.Terms(), Endpoint: peers[i]} })
}

// connectChain has each member dial the next, in the group's order, and dials the first.
func (d setup) connectChain(ctx context.Context) (hint string, _ error) {
	answers, err := d.ask(ctx, func(int) note { return note{Kind: notePrepare, Mode: d.mode} })
	if err != nil {
		return "", err
	}
	hops := make([]*chain.Hop, len(answers)+1)
	for i, conn := range d.connections {
		if answers[i].Hop == nil {
			return "", failures{conn: violation("it offered no relay")}
		}
		hops[i] = &chain.Hop{Address: chain.AddressOf(conn.info.Peer), Ticket: answers[i].Hop.Ticket}
	}
	// A member that cannot relay would otherwise be left out, and so each in turn but the last.
	if err := d.connectMembers(ctx, func(i int) note { return note{Hop: hops[i+1]} }); err != nil {
		return "", errors.New(err.Error())
	}
	bounded, cancel := context.WithTimeout(ctx, 2*d.wait)
	defer cancel()
	end, err := chain.Dial(bounded, *hops[0], d.sender.cfg.Options.PeerTimeout)
	if err != nil {
		return "", err
	}
	d.source = end
	return "the members before it relay", nil
}

// connectMembers tells each member its peer, and the feed's keys if it needs any.
func (d setup) connectMembers(ctx context.Context, peerOf func(member int) note) (err error) {
	var key []byte
	var ownKeys [][]byte
	if slices.ContainsFunc(d.connections, func(conn *connection) bool { return needsKeys(d.mode, conn.info) }) {
		key = newKey()
		for range d.connections {
			ownKeys = append(ownKeys, newKey())
		}
	}
	if d.guard, err = newGuard(key, ownKeys...); err != nil {
		return err
	}
	_, err = d.ask(ctx, func(i int) note {
		n := peerOf(i)
		n.Kind = noteConnect
		if key != nil {
			n.Key, n.OwnKey, n.Index, n.Tags = key, ownKeys[i], i, len(ownKeys)
		}
		return n
	})
	return err
}

// needsKeys reports whether a feed must be sealed for a member with this connection. Those who
// leave their data in the clear trust the network, and a chain passes through other members too.
func needsKeys(mode mcast.Mode, connection transports.Info) bool {
	return connection.Sealed || mode == mcast.Chain && connection.TLS != nil
}

// probe proves that full packets reach every member, and that feedback comes back.
func (d setup) probe(ctx context.Context, hint string) error {
	call := mem.Get(prefixSize + probeSize + crcSize)
	defer call.Release()
	clear(call.Bytes())
	prefix{body: probeSize}.put(call.Bytes())
	d.source.Write(d.guard.protect(call))
	// Time is counted in ticks, so that a pause of the sender's own is held against nobody.
	const tick = time.Millisecond
	for waited := time.Duration(0); ; waited += tick {
		written, delivered := d.source.Progress()
		if late := waited > d.wait/2; late || written == delivered {
			unreached, err := d.findUnreached(ctx, hint)
			switch {
			case err != nil || len(unreached) == 0 && written == delivered:
				return err
			case late && len(unreached) > 0:
				return unreached
			case late:
				return fmt.Errorf("%w: the members heard a probe, but their acknowledgements do not reach the sender", transports.ErrDeadPath)
			}
		}
		select {
		case <-time.After(tick):
		case err := <-d.source.Failed():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (d setup) findUnreached(ctx context.Context, hint string) (failures, error) {
	answers, err := d.ask(ctx, func(int) note { return note{Kind: noteHeard} })
	unreached := failures{}
	for i, answer := range answers {
		if !answer.Heard {
			unreached[d.connections[i]] = fmt.Errorf("%w: a probe did not reach it in %v; check that %s", transports.ErrDeadPath, d.wait/2, hint)
		}
	}
	return unreached, err
}
