package group

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// FuzzLine says the same text, line by line, to a member and to a sender. A line that
// starts with a digit is a call or a reply with that number, and any other a note. All
// devices are on virtual networks.
func FuzzLine(f *testing.F) {
	const endpoint = `"endpoint":{"address":{"gid":"10.0.0.2","udp_port":9},"qp":7,"soft":true,"mtu":1024,"window":9000,"token":3}`
	f.Add(`{"kind":"prepare","feed":7,"mode":"switch"}` + "\n" +
		`{"kind":"connect","feed":7,"terms":{"first":1,"mtu":1024,"tclass":4,"sl":1},"key":"AAAAAAAAAAAAAAAAAAAAAA==",` + endpoint + "}\n" +
		`{"kind":"leave","feed":7}`)
	f.Add(`{"kind":"prepare","feed":7,"mode":"multicast","terms":{"group":{"gid":"239.192.0.1","udp_port":9}}}` + "\n" +
		`{"kind":"connect","feed":7,"terms":{"first":1,"mtu":256},` + endpoint + "}")
	f.Add(`{` + endpoint + "}")
	f.Add(`{"kind":"prepare","id":1,"feed":7,"mode":"chain"}` + "\n" + `{"kind":"connect","id":2,"feed":7}` + "\n" + `{"kind":"heard","id":3,"feed":7}`)
	f.Add("5call\n6\n5again\n" + `{"kind":"promised","id":1,"name":"log"}` + "\n" + `{"kind":"complete"}` + "\n9")
	f.Add("1reply\n" + `{"kind":"stale"}` + "\n" + `{"kind":"failed","error":"why"}` + "\n2\n" + `{"kind":"refused","error":"no","fenced":true}`)
	f.Add("1no\n" + `{"kind":"skip","position":5}` + "\n" + `{"kind":"excused","position":5}` + "\n" + `{"kind":"earlier","earlier":[{"sender":1,"position":2}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		held := mem.Held()
		tellMember(t, text)
		offerSender(t, text)
		synctest.Test(t, func(t *testing.T) { tellSender(t, text) })
		if !testutil.Settles(testutil.Patience, func() bool { return mem.Held() <= held }) { // handlers outlive their connection
			t.Errorf("%d bytes leaked", mem.Held()-held)
		}
	})
}

// recite has a puppet say text, with header to turn a number into the start of one.
func recite(p *puppet, text string, header func(uint64) string, after func()) {
	for _, said := range strings.SplitN(text, "\n", 16) {
		if said != "" && said[0] >= '0' && said[0] <= '9' {
			say(&p.calls, header(uint64(said[0]-'0'))+said[1:])
		} else {
			say(&p.notes, said)
		}
		after()
	}
}

// A muteWire sends nothing, and hears nothing.
type muteWire struct{}

func (muteWire) Addr() netip.AddrPort                       { return netip.MustParseAddrPort("10.0.0.1:49152") }
func (muteWire) MaxSegments() int                           { return 1 }
func (muteWire) Backlog() cc.Bytes                          { return 1 << 20 }
func (muteWire) Descriptors() []int                         { return nil }
func (muteWire) Deadline() cc.Time                          { return cc.Never }
func (muteWire) Close() error                               { return nil }
func (muteWire) Receive(cc.Time) (softroce.Datagrams, bool) { return softroce.Datagrams{}, false }
func (muteWire) Send(cc.Time, *softroce.Batch) error        { return nil }

func virtualDevices() *auto.Devices {
	return &auto.Devices{Hardware: func() (verbs.Device, error) {
		return softroce.New(muteWire{}, rand.NewPCG(1, 2)), nil
	}}
}

func tellMember(t *testing.T, text string) {
	p, stop := startMember(t, "virtual", virtualDevices())
	defer stop()
	p.greet("")
	recite(p, text, numbered, func() {})

	// It has acted on all notes when it answers the last.
	last := random64()
	say(&p.notes, fmt.Sprintf(`{"kind":"promised","id":%d}`, last))
	for answer := p.hear(); answer != "" && !strings.Contains(answer, fmt.Sprint(last)); {
		answer = p.hear()
	}
}

func tellSender(t *testing.T, text string) {
	p, s := startSender(t)
	var calls [3]*Call
	for i := range calls {
		var err error
		if calls[i], err = s.Send(t.Context(), &Request{Header: []byte("header")}); err != nil {
			t.Fatal(err)
		}
	}
	recite(p, text, func(uint64) string { return "" }, synctest.Wait)
	s.Close()
	for _, c := range calls {
		c.Wait(nil)
		if c.ok+c.failed != 1 {
			t.Errorf("call %d was answered %d times", c.number, c.ok+c.failed)
		}
	}
}

// offerSender gives a sender that is setting up a feed the endpoint in text, if that is
// an offer. The member then fails, and so must the set-up.
func offerSender(t *testing.T, text string) {
	var offer note
	if json.Unmarshal([]byte(text), &offer) != nil || offer.Endpoint.MTU == 0 {
		return
	}
	p := new(puppet)
	fail := func() {
		for asked := p.hear(); asked != ""; asked = p.hear() {
			n, _ := parseNote([]byte(asked)) // the first is the stream's opening
			answer := note{ID: n.ID, Endpoint: offer.Endpoint}
			if n.Kind == noteConnect {
				answer.Error = "on purpose"
			}
			p.notes.Post(answer.message(), false)
		}
	}
	s, err := Dial(t.Context(), []string{"member"}, Config{
		Policy: Policy{Mode: mcast.Multicast, ManualRejoin: true, Commutative: true}, Transports: virtualDevices().Transports(),
		Opening: bareOpening, Dial: dialPuppet(p, "virtual", fail),
	})
	if err == nil {
		s.Close()
		t.Error("a feed was set up without its only member")
	}
	t.Log(err)
}
