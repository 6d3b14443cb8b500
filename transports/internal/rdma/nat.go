package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// When the two ends see their TCP connection differently, addresses are translated
// between them and neither can name its own. The accepting end then invites a binding request.
// It answers that with a random proof, and sends data only to an address whose proof has come
// back over TCP: during set-up, and again whenever the address changes. The dialling end sends
// requests only to the host that it dialled, or to one that its user allows.
const (
	firstRequestWait, lastRequestWait = 10 * time.Millisecond, 250 * time.Millisecond
	// keepMapping is a third of the shortest common life of an idle UDP mapping.
	keepMapping = 10 * time.Second
)

// A binding is what a connection between soft devices keeps of the way to its peer. The
// driver's lock guards it.
type binding struct {
	peer *softroce.Peer
	// keepalive is the dialling end's, unless its peer is on this machine.
	keepalive *time.Timer
	closed    bool
}

func (b *binding) close() {
	b.closed = true
	if b.peer != nil {
		b.peer.Close()
	}
	if b.keepalive != nil {
		b.keepalive.Stop()
	}
}

// openBinding is called under the driver's lock. Only its first call counts.
func (h *handshake) openBinding(token uint64, at netip.AddrPort, onProof func(uint64)) {
	if b := &h.binding; b.peer == nil && !b.closed {
		b.peer = h.Adapter.soft.NewPeer(token, at, onProof)
	}
}

// withPeer calls f under the driver's lock, unless the connection has ended.
func (h *handshake) withPeer(f func(*softroce.Peer)) {
	h.Driver.Do(func() {
		if b := &h.binding; b.peer != nil && !b.closed {
			f(b.peer)
		}
	})
}

// ParseAdvertised reads "ip:port" or ":port". The second has no valid address.
func ParseAdvertised(address string) (netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(service, 10, 16)
	ip, _ := netip.ParseAddr(host)
	ip = ip.Unmap()
	if err != nil || portErr != nil || port == 0 || host != "" && !unicast(ip) {
		return netip.AddrPort{}, fmt.Errorf("the advertised address must be IP:port or :port, such as 203.0.113.7:30700, not %q", address)
	}
	return netip.AddrPortFrom(ip.WithZone(""), uint16(port)), nil
}

func unicast(ip netip.Addr) bool { return ip.IsValid() && !ip.IsUnspecified() && !ip.IsMulticast() }

// ends returns the addresses of the TCP connection as this end sees them.
func (h *handshake) ends() (own, peer netip.AddrPort) {
	p := h.path
	return netip.AddrPortFrom(p.Local.WithZone(""), p.LocalPort), netip.AddrPortFrom(p.Peer.WithZone(""), p.PeerPort)
}

// invite adds a token to the accepting end's side, and an invitation if the path needs one.
func (h *handshake) invite() error {
	r := h.request
	if h.Adapter.soft == nil || !r.Soft {
		return nil
	}
	h.own.Token = uint64(Random())<<32 | uint64(Random()) | 1
	if !r.To.IsValid() {
		return nil
	}
	own, peer := h.ends()
	at := netip.AddrPortFrom(r.To.Addr(), h.own.Address.UDPPort)
	if text := h.setup.Options.Advertised; text != "" {
		advertised, err := ParseAdvertised(text)
		if err != nil {
			return err
		}
		// A client that dialled this very socket is on our side of the mapping.
		if r.To != own || advertised.Addr() == at.Addr() {
			at = netip.AddrPortFrom(cmp.Or(advertised.Addr(), at.Addr()), advertised.Port())
		}
	}
	if r.To != own || r.From != peer || at.Port() != h.own.Address.UDPPort {
		h.own.Invitation = at
		h.Driver.Inspect(func() { h.openBinding(h.own.Token, netip.AddrPort{}, nil) })
		h.watch.admit = func(proof uint64) { h.withPeer(func(p *softroce.Peer) { p.Admit(driver.Now(), proof) }) }
	}
	return nil
}

// admit finds where the dialling end is, by the proof in its side.
func (h *handshake) admit(peer side) error {
	h.withPeer(func(p *softroce.Peer) { h.translated, _ = p.Admit(driver.Now(), peer.Proof) })
	if !h.translated.IsValid() {
		return errors.New("the peer is behind address translation, and did not prove that it gets our UDP packets")
	}
	return nil
}

// bind follows an invitation, and puts the proof in the dialling end's side.
func (h *handshake) bind(ctx context.Context, peer side) error {
	at, token := peer.Invitation, peer.Token
	_, dialled := h.ends()
	allows := func(p netip.Prefix) bool { return p.Contains(at.Addr()) }
	switch {
	case h.Adapter.soft == nil || !peer.Soft || token == 0 || at.Port() == 0 || !unicast(at.Addr()):
		return errors.New("the peer's invitation to a binding request is malformed")
	case at.Addr() != dialled.Addr() && !slices.ContainsFunc(h.setup.Options.AllowAdvertised, allows):
		return fmt.Errorf("the server advertises %v for UDP, which is not the host %v that was dialled; "+
			"dial that host, or allow it with rpc.AllowAdvertised", at, dialled.Addr())
	case at.Addr().Is4() != dialled.Addr().Is4():
		return fmt.Errorf("the server advertises %v for UDP, and was dialled over the other IP version", at)
	}
	proofs := make(chan uint64, 1)
	h.Driver.Inspect(func() {
		h.openBinding(^token, at, func(proof uint64) {
			if !h.watch.prove(proof) && len(proofs) == 0 {
				proofs <- proof
			}
		})
	})
	deadline := time.NewTimer(h.patience())
	defer deadline.Stop()
	waits := backoff.ExponentialBackOff{InitialInterval: firstRequestWait, MaxInterval: lastRequestWait, Multiplier: 2}
	for {
		h.withPeer(func(p *softroce.Peer) { p.Bind(driver.Now()) })
		select {
		case h.own.Proof = <-proofs:
			h.translated = at
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-deadline.C:
			return fmt.Errorf("%w: addresses are translated on the way, and UDP to %v got no answer in %v; "+
				"give the server rpc.UDPPort, map that port too, and name the outer one with rpc.Advertise",
				transports.ErrDeadPath, at, h.patience())
		case <-time.After(waits.NextBackOff()):
		}
	}
}

// keepOpen has the dialling end keep an idle connection known to the firewalls and
// translators on its way, which drop what the other end sends unless they know it.
func (h *handshake) keepOpen(every time.Duration) {
	if h.path.OnOneMachine() && !h.translated.IsValid() {
		return
	}
	h.withPeer(func(*softroce.Peer) {
		h.binding.keepalive = time.AfterFunc(every, func() {
			h.withPeer(func(p *softroce.Peer) {
				p.Bind(driver.Now())
				h.binding.keepalive.Reset(every)
			})
		})
	})
}

// pinged is for a peer whose data goes unacknowledged. This end may be too busy to have
// polled, or something on the way may have forgotten the connection.
func (h *handshake) pinged() {
	h.withPeer(func(p *softroce.Peer) { p.Bind(driver.Now()) })
	h.Driver.Poll()
}
