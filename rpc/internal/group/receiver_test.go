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
