package group

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A puppet is a connection whose peer the test plays.
type puppet struct {
	transports.Conn
	mu      sync.Mutex
	handler transports.Handler
	closed  chan struct{}
	notes   chan string
	// greeting, if any, is the first note that the peer says.
	greeting string
}

func newPuppet() *puppet { return &puppet{closed: make(chan struct{}), notes: make(chan string, 1000)} }

func (p *puppet) Start(h transports.Handler) {
	p.handler = h
	if p.greeting != "" {
		p.say(noteStream, p.greeting)
	}
}

func (p *puppet) Release(transports.Receipt) {}

func (p *puppet) Info() transports.Info {
	here := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}
	return transports.Info{Local: here, Peer: here, PeerLimits: transports.Limits{MaxMessage: 1 << 20}}
}

func (p *puppet) Send(m *transports.Outgoing) {
	if m.Stream == noteStream {
		p.notes <- string(m.Header)
	}
	m.Notify.Sent(nil)
}

func (p *puppet) Wait(id transports.StreamID, ready, cancel <-chan struct{}) bool {
	return new(receiver).Wait(id, ready, cancel)
}

func (p *puppet) Close() error {
	p.act(func() {
		close(p.closed)
		p.handler.OnClose(transports.ErrClosed)
	})
	return nil
}

func (p *puppet) act(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.closed:
	default:
		f()
	}
}

func (p *puppet) say(stream transports.StreamID, header string) {
	p.act(func() { p.handler.OnMessage(&transports.Message{Stream: stream, Header: []byte(header)}) })
}

// A sink is a server that runs nothing.
type sink struct {
	transports.Handler
	cause chan error
}

func (sink) OnMessage(*transports.Message) transports.Job { return nil }
func (s sink) OnClose(cause error)                        { s.cause <- cause }

func (p *puppet) greet(hello string) {
	p.say(noteStream, hello)
	p.say(callStream, hello)
}

func numbered(n uint64) string {
	var b [prefixSize]byte
	prefix{number: n}.put(b[:])
	return string(b[:])
}

// hello is from a new sender each time, since an epoch lasts for a moment after Close.
func hello() string {
	return fmt.Sprintf(`{"kind":"hello","sender":%d,"seat":1,"epoch":1,"first":5}`, random64())
}

func startMember(t *testing.T) (*puppet, sink) {
	connection, server := newPuppet(), sink{cause: make(chan error, 1)}
	m := Member(connection, transports.Options{}, nil)
	m.Start(server)
	t.Cleanup(func() { _ = m.Close() })
	return connection, server
}

func startSender(t *testing.T) (*puppet, *Sender) {
	connection := newPuppet()
	connection.greeting = `{"kind":"position"}`
	s, err := Dial(t.Context(), []string{"member"}, Config{
		Policy:  Policy{Mode: mcast.FanOut, ManualRejoin: true},
		Logger:  slog.New(slog.DiscardHandler),
		Outcome: func(header []byte) Outcome { return Outcome(len(header) % 3) },
		Dial:    func(context.Context, string) (transports.Conn, error) { return connection, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	return connection, s
}

func TestAMemberEndsAHostileLine(t *testing.T) {
	for want, play := range map[string]func(*puppet){
		"malformed":               func(p *puppet) { p.say(callStream, numbered(1)) },
		"call 6 came before":      func(p *puppet) { p.greet(hello()); p.say(callStream, numbered(6)) },
		"a note is malformed":     func(p *puppet) { p.greet(hello()); p.say(noteStream, "{") },
		"it reset a stream":       func(p *puppet) { p.act(func() { p.handler.OnReset(callStream) }) },
		"sends notes without end": func(p *puppet) { repeat(2*maxNotes, func() { p.say(noteStream, "{}") }) },
	} {
		t.Run(want, func(t *testing.T) {
			connection, server := startMember(t)
			play(connection)
			if cause := <-server.cause; !strings.Contains(cause.Error(), want) {
				t.Errorf("the line ended with %v", cause)
			}
		})
	}
}

func repeat(n int, f func()) {
	for range n {
		f()
	}
}

func TestAMemberRefusesABadFeed(t *testing.T) {
	const prepare = `{"kind":"prepare","feed":7,"mode":"switch"}`
	for want, notes := range map[string][]string{
		"is unknown here":    {`{"kind":"prepare","feed":7,"mode":"pigeon"}`},
		"named no multicast": {`{"kind":"prepare","feed":7,"mode":"multicast"}`},
		"is no multicast":    {`{"kind":"prepare","feed":7,"mode":"multicast","terms":{"group":{"gid":"127.0.0.1","udp_port":9}}}`},
		"an MTU of 12":       {prepare, `{"kind":"connect","feed":7,"terms":{"mtu":12}}`},
		"key size":           {prepare, `{"kind":"connect","feed":7,"key":"AAAA"}`},
		"tag 3 of 3":         {prepare, `{"kind":"connect","feed":7,"own_key":"AAAA","index":3,"tags":3}`},
		"cannot reach":       {prepare, `{"kind":"connect","feed":7,"terms":{"mtu":1024}}`},
	} {
		t.Run(want, func(t *testing.T) {
			connection, _ := startMember(t)
			connection.greet(hello())
			var answer string
			for _, n := range notes {
				connection.say(noteStream, n)
				answer = <-connection.notes
			}
			if !strings.Contains(answer, `"failed"`) || !strings.Contains(answer, want) {
				t.Errorf("the member said %s", answer)
			}
		})
	}
}

func TestASenderEndsAHostileLine(t *testing.T) {
	for _, header := range []string{"", numbered(0), numbered(1), numbered(2)} {
		connection, s := startSender(t)
		connection.say(callStream, header)
		<-connection.closed
		if status, _ := s.Status(); !strings.Contains(fmt.Sprint(status.Members[0].Cause), "out of turn") {
			t.Errorf("after %q the group is %+v", header, status)
		}
		s.Close()
	}
}

// However the stream is cut, what is delivered has passed its check, and all that
// was charged is given back. A fuzzer finds no checks, so they can be put right.
func FuzzAssembler(f *testing.F) {
	call := mem.Get(prefixSize + 3 + 10 + crcSize)
	clear(call.Bytes())
	prefix{number: 1, header: 3, body: 10}.put(call.Bytes())
	whole := bytes.Repeat(guard{}.protect(call).Bytes(), 2)
	f.Add(whole, uint8(5), false)
	f.Add(whole, uint8(200), true)
	call.Release()
	call.Release()
	f.Fuzz(func(t *testing.T, stream []byte, cut uint8, mend bool) {
		stream = bytes.Clone(stream)
		for rest := stream; mend && len(rest) >= prefixSize; {
			p := parsePrefix(rest)
			end := prefixSize + p.header + p.body
			if end+crcSize > len(rest) {
				break
			}
			le.PutUint32(rest[end:], crc32.Checksum(rest[:end], castagnoli))
			rest = rest[end+crcSize:]
		}
		budget := mem.NewBudget(1 << 20)
		m := Member(nil, transports.Options{Budget: budget, Limits: transports.Limits{MaxMessage: 1 << 16}}, nil).(*receiver)
		taken := 0
		a := assembler{borrow: true, admit: m.admit, abandon: m.drop, deliver: func(got arrival) error {
			end := taken + prefixSize + len(got.header) + len(got.body) + crcSize
			if (guard{}).open(stream[taken:][:prefixSize], stream[taken+prefixSize:end]) != nil || string(got.header)+string(got.body) != string(stream[taken+prefixSize:end-crcSize]) {
				t.Errorf("delivered %+v", got)
			}
			taken = end
			m.drop(got)
			return nil
		}}
		for rest := stream; len(rest) > 0; {
			n := min(len(rest), int(cut)+1)
			if a.take(rest[:n]) != nil {
				break
			}
			rest = rest[n:]
		}
		if a.close(); budget.Used() != 0 {
			t.Errorf("%d bytes of the budget are still taken", budget.Used())
		}
	})
}
