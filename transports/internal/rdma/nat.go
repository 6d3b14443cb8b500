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

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// When the two ends see their TCP connection differently, addresses are translated
// between them and neither can name its own. The accepting end then invites a knock.
// It answers that with a random proof, and sends data only to an address whose
// proof has come back over TCP. The dialling end knocks only at the host that it
// dialled, or at one that its user allows.
const (
	firstKnockWait, lastKnockWait = 10 * time.Millisecond, 250 * time.Millisecond
	// maxAnswers bounds what a set-up sends to addresses that have proved nothing.
	maxAnswers = 64
	// keepMapping is a third of the shortest common life of an idle UDP mapping.
	keepMapping = 10 * time.Second
)

// An invitation says where to knock, and with what.
type invitation struct {
	At    netip.AddrPort `json:"at"`
	Token uint64         `json:"token,string"`
}

// A door is one end's part in the knocking. The driver's lock guards it.
type door struct {
	doorName
	// proofs is for the dialling end. The accepting one remembers where it sent each.
	proofs   chan uint64
	answered map[uint64]netip.AddrPort
}

type doorName struct {
	token uint64
	// at is where the dialling end knocks, and zero at the accepting end.
	at netip.AddrPort
}

// ParseAdvertised reads "ip:port" or ":port". The second has no valid address.
func ParseAdvertised(address string) (netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(service, 10, 16)
	ip, _ := netip.ParseAddr(host)
	if ip = ip.Unmap(); err != nil || portErr != nil || port == 0 || host != "" && !unicast(ip) {
		return netip.AddrPort{}, fmt.Errorf("the advertised address must be IP:port or :port, such as 203.0.113.7:30700, not %q", address)
	}
	return netip.AddrPortFrom(ip.WithZone(""), uint16(port)), nil
}

func unicast(ip netip.Addr) bool { return ip.IsValid() && !ip.IsUnspecified() && !ip.IsMulticast() }

// ends returns the addresses of the TCP connection as this end sees them.
func (j *joining) ends() (own, peer netip.AddrPort) {
	p := j.path
	return netip.AddrPortFrom(p.Local.WithZone(""), p.LocalPort), netip.AddrPortFrom(p.Peer.WithZone(""), p.PeerPort)
}

// invite adds an invitation to the accepting end's side, if the path needs one.
func (j *joining) invite() error {
	r := j.request
	if j.Hub.soft == nil || !r.Soft || !r.To.IsValid() {
		return nil
	}
	own, peer := j.ends()
	at := netip.AddrPortFrom(r.To.Addr(), j.own.Address.UDPPort)
	if text := j.setup.Options.Advertised; text != "" {
		advertised, err := ParseAdvertised(text)
		if err != nil {
			return err
		}
		// A client that dialled this very socket is on our side of the mapping.
		if r.To != own || advertised.Addr() == at.Addr() {
			at = netip.AddrPortFrom(cmp.Or(advertised.Addr(), at.Addr()), advertised.Port())
		}
	}
	if r.To != own || r.From != peer || at.Port() != j.own.Address.UDPPort {
		j.openDoor(&door{doorName: doorName{token: randomToken()}, answered: map[uint64]netip.AddrPort{}})
		j.own.Invitation = &invitation{at, j.door.token}
	}
	return nil
}

// admit finds where the dialling end is, by the proof in its side.
func (j *joining) admit(peer side) error {
	j.Driver.Inspect(func() { j.translated = j.door.answered[peer.Proof] })
	if !j.translated.IsValid() {
		return errors.New("the peer is behind address translation, and did not prove that it gets our UDP packets")
	}
	return nil
}

// knock follows an invitation, and puts the proof in the dialling end's side.
func (j *joining) knock(ctx context.Context, peer side) error {
	at, token := peer.Invitation.At, peer.Invitation.Token
	_, dialled := j.ends()
	allows := func(p netip.Prefix) bool { return p.Contains(at.Addr()) }
	switch {
	case j.Hub.soft == nil || !peer.Soft || token == 0 || at.Port() == 0 || !unicast(at.Addr()):
		return errors.New("the peer's invitation to knock is malformed")
	case at.Addr() != dialled.Addr() && !slices.ContainsFunc(j.setup.Options.AllowAdvertised, allows):
		return fmt.Errorf("the server advertises %v for UDP, which is not the host %v that was dialled; "+
			"dial that host, or allow it with rpc.AllowAdvertised", at, dialled.Addr())
	case at.Addr().Is4() != dialled.Addr().Is4():
		return fmt.Errorf("the server advertises %v for UDP, and was dialled over the other IP version", at)
	}
	j.openDoor(&door{doorName: doorName{token, at}, proofs: make(chan uint64, 1)})
	deadline := time.NewTimer(j.patience())
	defer deadline.Stop()
	for wait := firstKnockWait; ; wait = min(2*wait, lastKnockWait) {
		j.sendKnock(at, roce.Knock{Token: token})
		select {
		case j.own.Proof = <-j.door.proofs:
			j.translated = at
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-deadline.C:
			return fmt.Errorf("%w: addresses are translated on the way, and UDP to %v got no answer in %v; "+
				"give the server rpc.UDPPort, map that port too, and name the outer one with rpc.Advertise",
				transports.ErrDeadPath, at, j.patience())
		case <-time.After(wait):
		}
	}
}

func (j *joining) sendKnock(to netip.AddrPort, k roce.Knock) {
	j.Driver.Do(func() { j.Hub.soft.Knock(driver.Now(), to, roce.KnockRequest, k) })
}

// keepOpen keeps an idle connection's mapping alive, until the connection ends.
func (j *joining) keepOpen(every time.Duration) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-j.conn.Ended():
			return
		case <-ticker.C:
			j.sendKnock(j.translated, roce.Knock{})
		}
	}
}

func (j *joining) openDoor(d *door) {
	j.door = d
	j.Driver.Inspect(func() { j.Hub.doors[d.doorName] = d })
}

func (j *joining) closeDoor() {
	if j.door != nil {
		j.Driver.Inspect(func() { delete(j.Hub.doors, j.door.doorName) })
	}
}

func randomToken() uint64 { return uint64(Random())<<32 | uint64(Random()) | 1 }

// knocked implements softroce.KnockHandler.
func (h *Hub) knocked(now cc.Time, from netip.AddrPort, op roce.Opcode, k roce.Knock) bool {
	if op == roce.KnockAnswer {
		if d := h.doors[doorName{k.Token, from}]; d != nil && len(d.proofs) == 0 {
			d.proofs <- k.Proof
		}
		return true // an answer to a repeated knock may come late
	}
	d := h.doors[doorName{token: k.Token}]
	if d == nil || len(d.answered) == maxAnswers {
		return k == roce.Knock{}
	}
	k.Proof = randomToken()
	d.answered[k.Proof] = from
	h.soft.Knock(now, from, roce.KnockAnswer, k)
	return true
}
