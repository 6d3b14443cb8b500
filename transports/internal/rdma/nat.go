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

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// When the two ends see their TCP connection differently, addresses are translated
// between them and neither can name its own. The accepting end then invites a binding request.
// It answers that with a random proof, and sends data only to an address whose
// proof has come back over TCP. The dialling end sends requests only to the host that it
// dialled, or to one that its user allows.
const (
	firstRequestWait, lastRequestWait = 10 * time.Millisecond, 250 * time.Millisecond
	// maxAnswers bounds what a set-up sends to addresses that have proved nothing.
	maxAnswers = 64
	// keepMapping is a third of the shortest common life of an idle UDP mapping.
	keepMapping = 10 * time.Second
)

// An invitation says where to send a binding request, and with what token.
type invitation struct {
	At    netip.AddrPort `json:"at"`
	Token uint64         `json:"token,string"`
}

// A binding is one end's part in the exchange of a request and a response. The driver's lock guards it.
type binding struct {
	bindingKey
	// proofs is for the dialling end. The accepting one remembers where it sent each.
	proofs   chan uint64
	answered map[uint64]netip.AddrPort
}

type bindingKey struct {
	token uint64
	// at is where the dialling end sends its requests, and zero at the accepting end.
	at netip.AddrPort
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

// invite adds an invitation to the accepting end's side, if the path needs one.
func (h *handshake) invite() error {
	r := h.request
	if h.Adapter.soft == nil || !r.Soft || !r.To.IsValid() {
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
		h.openBinding(&binding{bindingKey: bindingKey{token: randomToken()}, answered: map[uint64]netip.AddrPort{}})
		h.own.Invitation = &invitation{at, h.binding.token}
	}
	return nil
}

// admit finds where the dialling end is, by the proof in its side.
func (h *handshake) admit(peer side) error {
	h.Driver.Inspect(func() { h.translated = h.binding.answered[peer.Proof] })
	if !h.translated.IsValid() {
		return errors.New("the peer is behind address translation, and did not prove that it gets our UDP packets")
	}
	return nil
}

// bind follows an invitation, and puts the proof in the dialling end's side.
func (h *handshake) bind(ctx context.Context, peer side) error {
	at, token := peer.Invitation.At, peer.Invitation.Token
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
	h.openBinding(&binding{bindingKey: bindingKey{token, at}, proofs: make(chan uint64, 1)})
	deadline := time.NewTimer(h.patience())
	defer deadline.Stop()
	waits := backoff.ExponentialBackOff{InitialInterval: firstRequestWait, MaxInterval: lastRequestWait, Multiplier: 2}
	for {
		h.sendBinding(at, softroce.Binding{Token: token})
		select {
		case h.own.Proof = <-h.binding.proofs:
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

func (h *handshake) sendBinding(to netip.AddrPort, k softroce.Binding) {
	h.Driver.Do(func() { h.Adapter.soft.SendBinding(driver.Now(), to, k) })
}

// keepOpen keeps an idle connection's mapping alive, until the connection ends.
func (h *handshake) keepOpen(every time.Duration) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-h.conn.Ended():
			return
		case <-ticker.C:
			h.sendBinding(h.translated, softroce.Binding{})
		}
	}
}

func (h *handshake) openBinding(d *binding) {
	h.binding = d
	h.Driver.Inspect(func() { h.Adapter.bindings[d.bindingKey] = d })
}

func (h *handshake) closeBinding() {
	if h.binding != nil {
		h.Driver.Inspect(func() { delete(h.Adapter.bindings, h.binding.bindingKey) })
	}
}

func randomToken() uint64 { return uint64(Random())<<32 | uint64(Random()) | 1 }

// onBinding takes a request or a response, and reports whether it was expected.
func (a *Adapter) onBinding(now cc.Time, from netip.AddrPort, k softroce.Binding) bool {
	if k.Response {
		if d := a.bindings[bindingKey{k.Token, from}]; d != nil && len(d.proofs) == 0 {
			d.proofs <- k.Proof
		}
		return true // an answer to a repeated request may come late
	}
	d := a.bindings[bindingKey{token: k.Token}]
	if d == nil || len(d.answered) == maxAnswers {
		return k == softroce.Binding{}
	}
	k.Proof = randomToken()
	d.answered[k.Proof] = from
	k.Response = true
	a.soft.SendBinding(now, from, k)
	return true
}
