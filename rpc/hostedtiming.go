package rpc

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
)

// A hostedTiming splits the time of a [HostedCall] into stages. A nil one does nothing.
type hostedTiming struct {
	conn   *HostedConn
	method *Method
	clock  observe.Clock
	// held is the size of the request.
	held atomic.Int64
	// hide takes the call off the page of package debug. It is nil if there is no page.
	hide func()
}

// startTiming returns nils if nobody observes the server's calls.
func (c *HostedConn) startTiming(m *Method) (*hostedTiming, *observe.Clock) {
	watching := observe.Watching.Load()
	if !watching && !c.server.cfg.timeCalls {
		return nil, nil
	}
	t := &hostedTiming{conn: c, method: m}
	t.clock.Enter(snapshot.Queue)
	if watching {
		t.hide = observe.Show(t.show)
	}
	return t, &t.clock
}

func (t *hostedTiming) enter(stage snapshot.Stage) {
	if t != nil {
		t.clock.Enter(stage)
	}
}

// transfer says that a message is being read or written. A stream's handler runs meanwhile.
func (t *hostedTiming) transfer() {
	if t != nil && t.method.streams() {
		t.enter(snapshot.Handler)
	} else {
		t.enter(snapshot.Network)
	}
}

func (t *hostedTiming) hold(size int) {
	if t != nil {
		t.held.Store(int64(size))
	}
}

func (t *hostedTiming) stop(abandoned bool) {
	if t == nil {
		return
	}
	t.clock.Stop(false)
	if t.hide != nil {
		t.hide()
		call := t.describe()
		call.Abandoned = abandoned
		observe.Record(call)
	}
}

func (t *hostedTiming) describe() snapshot.Call {
	ends := snapshot.Ends{Side: snapshot.ServerSide, Client: fmt.Sprint(t.conn.info.Peer), Server: fmt.Sprint(t.conn.info.Local)}
	return snapshot.Call{Ends: ends, Method: t.method.Name, Stream: t.method.streams(), Times: t.clock.Times()}
}

// show adds the server's quota too, if no connection of this package has.
func (t *hostedTiming) show(p *snapshot.Process) {
	call := t.describe()
	call.Wait, call.Held = new(t.clock.Wait(snapshot.ServerSide)), int(t.held.Load())
	p.Calls = append(p.Calls, call)
	if !slices.ContainsFunc(p.Quotas, func(m snapshot.Memory) bool { return m.Side == call.Side && m.Server == call.Server }) {
		usage := t.conn.server.cfg.account.Usage()
		usage.Ends = call.Ends
		p.Quotas = append(p.Quotas, usage)
	}
}
