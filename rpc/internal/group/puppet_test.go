package group

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A puppet is either end of a group's connection, played by the test.
type puppet struct {
	conn         *core.Conn
	notes, calls core.Stream
	// member is set at a sender's end, once a stream has been accepted.
	member *Receiver
}

const linger = time.Second

func say(s *core.Stream, header string) {
	m := core.NewMessage()
	m.Header = append(m.Header, header[:min(len(header), 32<<10)]...)
	s.Post(m, false)
}

// hear returns the next note, or nothing if the stream has ended.
func (p *puppet) hear() string {
	var r core.Received
	_ = p.notes.Recv(&r, nil) // r stays empty
	return string(r.Header)
}

// greet starts the member after call 4.
func (p *puppet) greet(extraKeys string) {
	say(&p.notes, `{`+extraKeys+`"kind":"hello","sender":1,"member":1,"epoch":1,"commutative":true}`)
	say(&p.notes, `{`+extraKeys+`"kind":"start","position":4,"since":4}`)
}

func numbered(n uint64) string {
	var b [prefixSize]byte
	prefix{number: n}.put(b[:])
	return string(b[:]) + string(b[:1]) // the header repeats the number
}

// An orderly runner checks that calls come without a gap, and echoes their headers.
type orderly struct {
	t      *testing.T
	puppet *puppet
	next   uint64
}

func (o *orderly) Join(m transports.Membership) { o.next = cmp.Or(o.next, m.First) }
func (*orderly) Cancel()                        {}

func (o *orderly) Run(number uint64, request core.Received) {
	if number != o.next || request.Header[0] != byte(number) {
		o.t.Errorf("call %d came in place of %d", request.Header[0], o.next)
	}
	o.next++
	reply := core.NewMessage()
	reply.Header = append(reply.Header, request.Header...)
	o.puppet.member.Reply(number, reply)
}

func outcomeByLength(header []byte) Outcome { return Outcome(len(header) % 3) }

// startMember returns a sender's end, whose member has these devices, and what closes both.
func startMember(t *testing.T, device string, devices *auto.Devices) (p *puppet, stop func()) {
	p, stop = connectMember(t, device, devices)
	p.open(NotesMethod)
	p.open(CallsMethod)
	return p, stop
}

func (p *puppet) open(method string) {
	l := connection{core: p.conn, sender: &Sender{cfg: Config{Opening: bareOpening}}}
	l.openStream(map[string]*core.Stream{NotesMethod: &p.notes, CallsMethod: &p.calls}[method], method)
}

// connectMember is startMember without the streams.
func connectMember(t *testing.T, device string, devices *auto.Devices) (p *puppet, stop func()) {
	p = new(puppet)
	var own []transports.Transport
	if devices != nil {
		own = devices.Transports()
	}
	account := core.NewAccount(1 << 30)
	var feeds sync.WaitGroup
	client, server := newPipe(device, account, func(server *core.Conn, method string) *core.Stream {
		if p.member == nil {
			p.member = NewReceiver(Host{
				Runner: &orderly{t: t, puppet: p}, Server: new(Server), RelayTo: chain.Policy{Given: true}, Outcome: outcomeByLength, Feeds: &feeds, Transports: own,
				Conn: server, Quota: account.Quota, Limits: pipeLimits, Linger: linger,
			})
		}
		return p.member.Accept(method)
	})
	p.conn = client
	return p, func() {
		_, _ = client.Close(), server.Close() // a pipe's cannot fail
		feeds.Wait()
	}
}

func bareOpening(method string) []byte { return []byte(method) }

// A script is a handler that runs a function, and finishes when its connection has ended.
type script struct {
	conn   *core.Conn
	stream *core.Stream
	play   func()
}

func (s script) Run() {
	s.play()
	<-s.conn.Ended()
	s.stream.Finish(core.NewMessage())
}

func (script) Habit() *transports.Habit { return nil }
func (script) Cancel(bool)              {}
func (script) Free()                    {}

// dialPuppet returns a [Config.Dial] that reaches p, which calls play once it has both streams.
func dialPuppet(p *puppet, device string, play func()) func(context.Context, string) (*core.Conn, *observe.Link, error) {
	return func(context.Context, string) (*core.Conn, *observe.Link, error) {
		var opened sync.WaitGroup // the streams may open in either order
		opened.Add(2)
		client, _ := newPipe(device, core.NewAccount(1<<30), func(server *core.Conn, method string) *core.Stream {
			if method == NotesMethod {
				p.conn, p.notes.Handler = server, script{server, &p.notes, opened.Done}
				return &p.notes
			}
			p.calls.Handler = script{server, &p.calls, func() {
				opened.Done()
				opened.Wait()
				play()
			}}
			return &p.calls
		})
		return client, observe.NewLink(client), nil
	}
}

func startSender(t *testing.T) (*puppet, *Sender) {
	p := new(puppet)
	s, err := Dial(t.Context(), []string{"member"}, Config{
		Policy: Policy{Mode: mcast.FanOut, ManualRejoin: true}, Logger: slog.New(slog.DiscardHandler), Outcome: outcomeByLength, Opening: bareOpening,
		Decode: func(any, []byte, []byte) Reply { return Reply{} },
		Dial: dialPuppet(p, "", func() {
			p.hear() // the stream's opening
			for _, answer := range []string{`{"id":1}`, `{"id":2}`} {
				p.hear()
				say(&p.notes, answer)
			}
		}),
	})
	if err != nil {
		t.Fatal(err)
	}
	return p, s
}
