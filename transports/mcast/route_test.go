package mcast

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	_ "github.com/verbatim-rpc/verbatim/transports/rc" // for devices.Transports
	_ "github.com/verbatim-rpc/verbatim/transports/ud"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const switchReplies = `{"switch":1,"backlog":90000,"sender":{"address":"10.0.0.2:9","qp":1},` +
	`"receivers":[{"address":"10.0.0.2:9","qp":2},{"address":"10.0.0.2:9","qp":3}]}` + "\n{}"

// FuzzSwitchReplies says any text to a sender, as each of the two switches of its route.
func FuzzSwitchReplies(f *testing.F) {
	f.Add(switchReplies)
	f.Add(strings.Replace(switchReplies, "{}", `{"error":"no"}`, 1))
	f.Add(`{"switch":2,"backlog":-1,"receivers":[{},{}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		held := mem.Held()
		t.Log(hearSwitches(t, text))
		if mem.Held() > held {
			t.Errorf("%d bytes leaked", mem.Held()-held)
		}
	})
}

func TestASenderChecksASwitchsReplies(t *testing.T) {
	if err := hearSwitches(t, switchReplies); err != nil {
		t.Errorf("good replies gave %v", err)
	}
	for want, change := range map[string][2]string{
		"check the address":    {`,{"address":"10.0.0.2:9","qp":3}`, ""},
		"cannot be behind NAT": {"10.0.0.2", "10.0.0.9"},
		"no message":           {"{}", "{"},
	} {
		if err := hearSwitches(t, strings.Replace(switchReplies, change[0], change[1], 1)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// A recital is a connection to 10.0.0.2, which says its text and hangs up.
type recital struct {
	net.Conn // nil
	text     io.Reader
}

func (r recital) Read(b []byte) (int, error) { return r.text.Read(b) }
func (recital) Write(b []byte) (int, error)  { return len(b), nil }
func (recital) LocalAddr() net.Addr          { return &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1)} }
func (recital) RemoteAddr() net.Addr         { return &net.TCPAddr{IP: net.IPv4(10, 0, 0, 2)} }

// hearSwitches sets a feed up, on a virtual device, as far as text lets it.
func hearSwitches(t *testing.T, text string) error {
	lower := &hop{members: []int{1, 2}}
	r := &route{root: &hop{members: []int{0}, below: []*hop{lower}}, broken: make(chan error, 1)}
	r.hops = []*hop{r.root, lower}
	for _, h := range r.hops {
		if err := h.open(t.Context(), recital{text: strings.NewReader(text)}); err != nil {
			return err
		}
	}
	devices := &rdma.Devices{Hardware: func() (verbs.Device, error) {
		return softroce.New(vnet.New(1).AddHost(vnet.Link{}), rand.NewPCG(1, 2)), nil
	}}
	s := &Sender{
		options: FeedOptions{Mode: Switched, Transports: devices.Transports()},
		need:    rdma.Need{Options: transports.Options{Device: "virtual"}}, terms: feed.Terms{MTU: r.mtu()},
	}
	defer s.Close()
	if err := s.start(feed.NewSwitchSender); err != nil {
		t.Fatal(err)
	}
	receiver := feed.Endpoint{Window: verbs.MaxWindow}
	entry, _, err := r.connect(t.Context(), s.endpoint, []feed.Endpoint{receiver, receiver, receiver}, s.terms.First)
	if err != nil {
		return err
	}
	if entry.Address.GID != r.root.path.Peer || entry.Window < verbs.Window(1) || entry.Window > verbs.MaxWindow {
		t.Errorf("the sender was aimed at %+v", entry)
	}
	if err := <-r.broken; !errors.Is(err, io.EOF) {
		t.Errorf("a switch that hung up gave %v", err)
	}
	return s.aim([]feed.Endpoint{entry}, feed.SwitchAbilities(true))
}
