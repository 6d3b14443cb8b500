package group

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
)

// The puppet, like a paused sender, does not react.
func TestAnIdleGroupDoesNotHoldUpADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, stop := startMember(t, "", nil)
		defer stop()
		p.greet("")
		say(&p.calls, numbered(5))
		synctest.Wait()
		start := time.Now()
		p.member.host.Conn.Drain(linger)
		<-p.conn.Ended()
		if took := time.Since(start); took != linger {
			t.Errorf("the connection ended after %v", took)
		}
	})
}

func TestUnreadRepliesStopAMemberAndCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 2000
		p, stop := startMember(t, "", nil)
		p.greet("")
		synctest.Wait()
		account, before := p.member.host.Quota, p.member.host.Quota.Used()
		for n := range uint64(calls) {
			say(&p.calls, numbered(5+n)+strings.Repeat("x", 4<<10))
		}
		synctest.Wait()
		if ran, held := p.member.next-5, account.Used()-before; ran > 100 || held < 256<<10 || held > 2<<20 {
			t.Errorf("the member ran %d calls whose replies nobody reads, and counts %d bytes", ran, held)
		}
		for range calls {
			if err := p.calls.Recv(new(core.Received), nil); err != nil {
				t.Fatal(err)
			}
		}
		stop()
		synctest.Wait()
		if held := account.Used(); held != 0 {
			t.Errorf("%d bytes still count", held)
		}
	})
}

// speak says on one stream all that it takes to have call 5 run.
func (p *puppet) speak(method string) {
	p.open(method)
	if method == NotesMethod {
		p.greet("")
		say(&p.notes, `{"kind":"skip","position":5}`)
	} else {
		say(&p.calls, numbered(5))
	}
	synctest.Wait()
}

func TestAMemberTakesItsStreamsInEitherOrder(t *testing.T) {
	for _, methods := range [][2]string{{NotesMethod, CallsMethod}, {CallsMethod, NotesMethod}} {
		synctest.Test(t, func(t *testing.T) {
			p, stop := connectMember(t, "", nil)
			defer stop()
			p.speak(methods[0])
			if methods[0] == NotesMethod { // a feed is quicker than the other stream
				call := prefix{number: 5, header: 1}
				if err := p.member.admit(call); err != nil {
					t.Fatal(err)
				}
				p.member.deliver(arrival{number: 5, cost: call.cost(), Received: core.Received{Header: []byte{5}}})
				synctest.Wait()
			}
			p.speak(methods[1])
			var reply core.Received
			if err := p.calls.Recv(&reply, nil); err != nil || string(reply.Header) != "\x05" {
				t.Errorf("with %s first, the reply is %q, %v", methods[0], reply.Header, err)
			}
		})
	}
}

// The bubble fails the test if a goroutine is left.
func TestAMemberThatGetsOneStreamLeavesNothingBehind(t *testing.T) {
	for name, end := range map[string]func(*puppet){
		"closed":  func(*puppet) {},
		"drained": func(p *puppet) { p.member.host.Conn.Drain(linger); <-p.conn.Ended() },
	} {
		for _, method := range []string{NotesMethod, CallsMethod} {
			synctest.Test(t, func(t *testing.T) {
				p, stop := connectMember(t, "", nil)
				p.speak(method)
				end(p)
				stop()
				synctest.Wait()
				if held, histories := p.member.host.Quota.Used(), p.member.host.Server.histories; held != 0 || len(histories) != 0 {
					t.Errorf("%s alone, %s: %d bytes still count, and %d histories", method, name, held, len(histories))
				}
			})
		}
	}
}
