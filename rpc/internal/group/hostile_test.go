package group

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"log/slog"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

func TestAMemberEndsAHostileConnection(t *testing.T) {
	for want, play := range map[string]func(*puppet){
		"a call has no number": func(p *puppet) { p.greet(""); say(&p.calls, "short") },
		"call 6 came before":   func(p *puppet) { p.greet(""); say(&p.calls, numbered(6)) },
		"a note is malformed":  func(p *puppet) { p.greet(""); say(&p.notes, "{") },
		"the stream has ended": func(p *puppet) {
			p.greet("")
			say(&p.calls, numbered(5))
			_ = p.calls.Recv(new(core.Received), nil) // after which the member surely knows the stream
			p.calls.Close()
		},
		"notes are out of order": func(p *puppet) { say(&p.notes, `{"kind":"start"}`) },
		"are out of order":       func(p *puppet) { p.greet(""); p.greet("") },
		"not claimed the name":   func(p *puppet) { say(&p.notes, `{"kind":"hello","name":"log","term":1}`) },
		"the protocol's limits":  func(p *puppet) { say(&p.notes, `{"kind":"hello","name":"log","term":18446744073709551615}`) },
	} {
		t.Run(want, func(t *testing.T) {
			p, stop := startMember(t, "", nil)
			defer stop()
			play(p)
			if last := p.hear(); !strings.Contains(last, `"refused"`) || !strings.Contains(last, want) {
				t.Errorf("the member said %s", last)
			}
		})
	}
}

func TestARefusalIsHeardOnEitherStream(t *testing.T) {
	for _, method := range []string{NotesMethod, CallsMethod} {
		p := new(puppet)
		_, err := Dial(t.Context(), []string{"member"}, Config{
			Policy: Policy{Mode: mcast.FanOut, ManualRejoin: true}, Logger: slog.New(slog.DiscardHandler), Opening: bareOpening,
			Dial: dialPuppet(p, "", func() {
				stream := map[string]*core.Stream{NotesMethod: &p.notes, CallsMethod: &p.calls}[method]
				stream.Post(note{Kind: noteRefused, Error: "the disk is full"}.message(), true)
			}),
		})
		if !strings.Contains(fmt.Sprint(err), "the disk is full") {
			t.Errorf("a refusal on %s gave %v", method, err)
		}
	}
}

func TestAMemberRefusesABadFeed(t *testing.T) {
	const prepare = `{"kind":"prepare","id":1,"feed":7,"mode":"switch"}`
	for want, notes := range map[string][]string{
		"is unknown here":    {`{"kind":"prepare","id":1,"feed":7,"mode":"pigeon"}`},
		"named no multicast": {`{"kind":"prepare","id":1,"feed":7,"mode":"multicast"}`},
		"is no multicast":    {`{"kind":"prepare","id":1,"feed":7,"mode":"multicast","terms":{"group":{"gid":"127.0.0.1","udp_port":9}}}`},
		"an MTU of 12":       {prepare, `{"kind":"connect","id":1,"feed":7,"terms":{"mtu":12}}`},
		"key size":           {prepare, `{"kind":"connect","id":1,"feed":7,"key":"AAAA"}`},
		"tag 3 of 3":         {prepare, `{"kind":"connect","id":1,"feed":7,"own_key":"AAAA","index":3,"tags":3}`},
		"may not relay":      {`{"kind":"prepare","id":1,"feed":7,"mode":"chain"}`, `{"kind":"connect","id":1,"feed":7,"hop":{"address":"127.0.0.1:1"}}`},
		"cannot reach":       {prepare, `{"kind":"connect","id":1,"feed":7,"terms":{"mtu":1024}}`},
	} {
		t.Run(want, func(t *testing.T) {
			p, stop := startMember(t, "", nil)
			defer stop()
			p.greet("")
			var answer string
			for _, n := range notes {
				say(&p.notes, n)
				answer = p.hear()
			}
			if !strings.Contains(answer, `"error"`) || !strings.Contains(answer, want) {
				t.Errorf("the member said %s", answer)
			}
		})
	}
}

func TestASenderEndsAHostileConnection(t *testing.T) {
	for want, play := range map[string]func(*puppet){
		"out of turn":         func(p *puppet) { say(&p.calls, "") },
		"a note is malformed": func(p *puppet) { say(&p.notes, "{") },
		"it closed a stream":  func(p *puppet) { p.calls.Post(core.NewMessage(), true) },
	} {
		p, s := startSender(t)
		play(p)
		<-p.conn.Ended()
		if status, _ := s.Status(); !strings.Contains(fmt.Sprint(status.Members[0].Cause), want) {
			t.Errorf("the group is %+v, want %q", status, want)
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
		budget := quota.New(1<<20, func() {})
		m := &Receiver{host: Host{Quota: budget, Limits: transports.Limits{MaxMessage: 1 << 16}}}
		taken := 0
		a := assembler{borrow: true, admit: m.admit, abandon: m.drop, deliver: func(got arrival) {
			end := taken + prefixSize + len(got.Header) + len(got.Body) + crcSize
			if (guard{}).open(stream[taken:][:prefixSize], stream[taken+prefixSize:end]) != nil || string(got.Header)+string(got.Body) != string(stream[taken+prefixSize:end-crcSize]) {
				t.Errorf("delivered %+v", got)
			}
			taken = end
			m.drop(got)
		}}
		for rest := stream; len(rest) > 0; {
			n := min(len(rest), int(cut)+1)
			if a.take(rest[:n]) != nil {
				break
			}
			rest = rest[n:]
		}
		a.close()
		if budget.Used() != 0 {
			t.Errorf("%d bytes of the budget are still taken", budget.Used())
		}
	})
}
