package rdma

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A keyHost answers each question with keys, once meanwhile has run.
type keyHost struct {
	transports.Host // nil
	meanwhile       func()
	asked           int
}

func (h *keyHost) Ask(context.Context, []byte) ([]byte, error) {
	h.asked++
	h.meanwhile()
	return json.Marshal(&keys{Size: 1, Rights: transports.Writable, Rails: [MaxRails]*railKey{{}}})
}

func TestKeysThatARevocationOvertookAreNotUsed(t *testing.T) {
	const handle = 7
	a, host := new(accessor), new(keyHost)
	a.UseHost(host)
	host.meanwhile = func() { a.Forget(handle) }
	if k := a.keysOf(t.Context(), handle); k != nil {
		t.Errorf("got the stale keys %+v", k)
	}
	host.meanwhile = func() {}
	first, again := a.keysOf(t.Context(), handle), a.keysOf(t.Context(), handle)
	if first == nil || again == nil || host.asked != 2 {
		t.Errorf("fresh keys were not kept: the peer was asked %d times", host.asked)
	}
}

func TestATransferStopsWhenItsKeysAreWithdrawn(t *testing.T) {
	const handle = 7
	for name, withdraw := range map[string]func(*accessor){"Forget": func(a *accessor) { a.Forget(handle) }, "forgetAll": (*accessor).forgetAll} {
		a, host := new(accessor), new(keyHost)
		a.UseHost(host)
		a.rails[0].Store(&rail{lanes: [directions]*lane{reading: {ready: true}}})
		var first, second transfer
		host.meanwhile = func() { // both ask at once
			host.meanwhile = func() {}
			second.keys = a.keysOf(t.Context(), handle)
		}
		first.keys = a.keysOf(t.Context(), handle)
		if a.laneFor(&first) == nil || a.laneFor(&second) == nil {
			t.Fatal("a transfer with fresh keys got no lane")
		}
		withdraw(a)
		if a.laneFor(&first) != nil || a.laneFor(&second) != nil {
			t.Errorf("after %s, a transfer could still post with its keys", name)
		}
	}
}
