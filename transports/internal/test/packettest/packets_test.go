package packettest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A connection says what two hosts agree on, and what befalls the request.
type connection struct {
	transport, controller, scheme string
	params                        cc.Params
	translated                    bool
	fate                          string
}

var connections = map[string]connection{
	"standard":    {controller: "dcqcn", scheme: "gbn", fate: lost},
	"selective":   {controller: "dctcp", scheme: "irn", fate: lost},
	"trimming":    {controller: "swift", scheme: "dcp", fate: trimmed},
	"telemetry":   {controller: "hpcc", scheme: "gbn", fate: delivered},
	"reservation": {controller: "swift", scheme: "gbn", params: cc.Params{"reserve": "on", "speculative": "0"}, translated: true, fate: delivered},
}

// lastTick leaves time for delayed acknowledgements, and for resends after a timeout.
const lastTick = int(50 * time.Millisecond / tick)

// converse returns the offers of two hosts, and then their packets. Those have as
// labels their sender, the tick of their sending and their fate.
func (c connection) converse(t *testing.T) (entries []recording.Entry) {
	ends := []*host{newHost(t, client, c), newHost(t, server, c)}
	for i, s := range ends {
		s.connect(c, ends[1-i].offer)
		entries = append(entries, recording.Entry{Label: s.end + " offer", Bytes: must(json.Marshal(s.offer))})
	}
	fates, full := map[int]string{2: marked, 7: c.fate}, 0
	for range lastTick {
		for i, packets := range [][][]byte{ends[0].turn(), ends[1].turn()} {
			for _, packet := range packets {
				fate := delivered
				if i == 0 && len(packet) > mtu {
					full++
					fate = cmp.Or(fates[full], fate)
				}
				ends[1-i].put(packet, fate)
				entries = append(entries, recording.Entry{Label: fmt.Sprint(ends[i].end, " ", ends[i].ticks, " ", fate), Bytes: packet})
			}
		}
	}
	for _, s := range ends {
		s.check()
	}
	return entries
}

// replay gives a live end the packets that its recorded peer sent, each no sooner than
// it came, and once the end has sent the data that it had by then.
func (c connection) replay(t *testing.T, end string, entries []recording.Entry) {
	s, live, recorded := newHost(t, end, c), newGist(), newGist()
	for _, e := range entries[:2] {
		if e.Label == end+" offer" { // the recorded packets are addressed by it
			recording.Covers(t, must(json.Marshal(s.offer)), e.Bytes, choices...)
			continue
		}
		var peer rdma.Offer
		want(t, json.Unmarshal(e.Bytes, &peer), nil)
		s.connect(c, peer)
	}
	runUntil := func(ticks int) {
		for s.ticks < ticks || missing(live.data, recorded.data) != "" {
			for _, packet := range s.turn() {
				live.read(packet)
			}
			if extra := missing(live.data, recorded.data); s.ticks > 2*lastTick {
				t.Fatalf("version 2 sent, and this one does not: %s", extra)
			}
		}
	}
	for _, e := range entries[2:] {
		var from, fate string
		var ticks int
		must(fmt.Sscan(e.Label, &from, &ticks, &fate))
		if from == end {
			recorded.read(e.Bytes)
		} else {
			runUntil(ticks)
			s.put(e.Bytes, fate)
		}
	}
	runUntil(s.ticks + lastTick)
	s.check()
	want(t, live.acknowledged, recorded.acknowledged)
	if said := missing(recorded.data, live.data); said != "" {
		t.Errorf("version 2 did not send %s", said)
	}
	if said := missing(live.signals, recorded.signals); said != "" {
		t.Errorf("version 2 sent, and this one does not: %s", said)
	}
}

func TestWirePackets(t *testing.T) {
	for _, transport := range []string{"rc", "ud"} {
		for name, c := range connections {
			name, c.transport = transport+"-"+name, transport
			t.Run(name, func(t *testing.T) {
				entries := recording.Entries(t, name, func() []recording.Entry { return c.converse(t) })
				t.Run("recorded client", func(t *testing.T) { c.replay(t, server, entries) })
				t.Run("recorded server", func(t *testing.T) { c.replay(t, client, entries) })
			})
		}
	}
}

// Each field has a value of its own here, which a conversation cannot give it.
func TestWireRoCE(t *testing.T) {
	p := recording.Open(t, "roce")
	bth := roce.BTH{Opcode: roce.SendLast | roce.Extended, Pad: 3, AckReq: true, DestQP: 0x010203, PSN: 0x040506, Trimmable: true}
	recording.Value(p, "BTH", bth, bth.Append(nil), roce.ParseBTH)
	for _, verdict := range []struct {
		name string
		roce.Syndrome
	}{{"ACK", roce.ACK}, {"RNR", roce.RNR}, {"sequence NAK", roce.NAKSequence}, {"invalid request NAK", roce.NAKInvalidRequest}} {
		aeth := roce.AETH{Syndrome: verdict.Syndrome, MSN: 0x010203}
		recording.Value(p, verdict.name, aeth, aeth.Append(nil), roce.ParseAETH)
	}
	deth := roce.DETH{QKey: 0x01020304, SourceQP: 0x050607}
	recording.Value(p, "DETH", deth, deth.Append(nil), roce.ParseDETH)
	placement := roce.Placement{Message: 1, Offset: 2, Stamp: 3}
	recording.Value(p, "placement", placement, placement.Append(nil), roce.ParsePlacement)
	echo := roce.Echo{Stamp: 1, Held: 2, Marks: 3}
	recording.Value(p, "echo", echo, echo.Append(nil), roce.ParseEcho)

	hops := []roce.Hop{{Port: 1, Time: 0x020304, Sent: 0x050607 * 16, Queue: 100, Rate: 8000}, {Port: 2, Queue: 129 << 10, Rate: 1000 << 20}}
	packet := make([]byte, roce.BTHSize+roce.TelemetrySize+roce.ICRCSize)
	roce.MarkTelemetry(packet)
	for _, hop := range hops {
		roce.RecordHop(packet, hop)
	}
	recording.Value(p, "telemetry", hops, roce.Telemetry(packet), func(b []byte) []roce.Hop { return roce.AppendHops(nil, b) })

	whole := append(roce.BTH{Trimmable: true}.Append(nil), stripes(100, 100)...)
	cut, _ := roce.Trim(whole)
	want(t, roce.ParseBTH(p.Bytes("trimmed", cut)).Trimmed, true)

	fragment := roce.Fragment{Index: 1, Count: 2, Size: 0x0304}
	recording.Value(p, "fragment", fragment, fragment.Append(nil), roce.ParseFragment)

	const token = 0x0102
	near, far := &wire{t: t, end: client}, &wire{t: t, end: server}
	dialling, accepting := softroce.New(near, rand.NewPCG(1, 1)), softroce.New(far, rand.NewPCG(1, 1))
	var proof uint64
	dialling.NewPeer(^uint64(token), far.Addr(), func(p uint64) { proof = p }).Bind(1)
	invited := accepting.NewPeer(token, netip.AddrPort{}, nil)
	far.put(p.Bytes("binding request", near.outbox[0]), delivered)
	accepting.Receive(1)
	near.put(p.Bytes("binding response", far.outbox[0]), delivered)
	dialling.Receive(1)
	at, _ := invited.Admit(1, proof)
	want(t, at, near.Addr())
}

// Set-up names only a controller and a scheme. Each end derives from those names which
// extensions are on, so what they imply is part of the wire format.
func TestWireNames(t *testing.T) {
	p, soft := recording.Open(t, "names"), rdma.Kind{Soft: true}
	abilities := rdma.Protocols["rc"].Abilities(soft, soft)
	for _, controller := range []string{"none", "dcqcn", "dctcp", "timely", "swift", "hpcc", "hncc", "pcrp", "udmp", "adaptive"} {
		for _, scheme := range []string{"gbn", "irn", "dcp", "rack"} {
			flow := must(must(abilities.Plan(controller, nil, scheme)).Flow(cc.Path{MTU: mtu, RTT: tick, MaxWindow: 1 << 20}, true))
			_, reserved := flow.Controller.(*cc.Reserved)
			p.Bytes(controller+" "+scheme, fmt.Appendf(nil, "selective %t, trimming %t, echo %t, telemetry %t, multipath %t, reserved %t",
				flow.Recovery.Selective, flow.Recovery.Trimming, flow.Echo, flow.Telemetry, flow.Multipath, reserved))
		}
	}
}
