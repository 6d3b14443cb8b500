package transporttest

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
)

// closing ends a link that has records and chunks at every stage in both directions.
func closing(r *rig) {
	for _, clientCloses := range []bool{true, false} {
		p := r.connect()
		bystander := p.neighbour()
		closer, other := p.server, p.client
		if clientCloses {
			closer, other = other, closer
		}
		p.bothWays(func(from, _ *conntest.End) {
			for _, size := range []int{10, 4 * mib, 30 * kib, mib} {
				from.Send(testutil.Pattern(0, size))
			}
		})
		closer.TakeChunk()
		closer.Close()
		if cause := closer.Cause(); !errors.Is(cause, transports.ErrClosed) {
			r.Errorf("after Close, the cause is %v", cause)
		}
		r.peerClosed(other)
		// Every method stays safe.
		p.bothWays(func(end, _ *conntest.End) {
			end.Link.Wake()
			end.Link.Stats()
			end.Close()
			if end.Poller != nil {
				end.Poller.Flush()
				end.Poller.Do(func() { r.Error("Do called its function after the end") })
			}
		})
		if !r.Solitary {
			bystander.call(100 * kib)
		}
	}
}

func (r *rig) peerClosed(e *conntest.End) {
	r.Helper()
	if cause := e.Ended(); !errors.Is(cause, transports.ErrPeerClosed) {
		r.Errorf("after the peer's end, the cause is %v", cause)
	}
}

func closeBeforeStart(r *rig) {
	client, server := r.dial()
	client.Start().Send([]byte("unheard"))
	server.Close()
	r.peerClosed(client)
}

func startAfterThePeerCloses(r *rig) {
	client, server := r.dial()
	client.Close()
	r.peerClosed(server.Start())
}

// refusal has an endpoint refuse a record, and then a chunk.
func refusal(r *rig) {
	p, refused := r.connect(), errors.New("refused")
	p.server.SetHook(func([]byte) (bool, error) { return false, refused })
	p.client.SendRecord(nil)
	if cause := p.server.Ended(); !errors.Is(cause, refused) {
		r.Errorf("after an error from Receive, the cause is %v", cause)
	}
	r.peerClosed(p.client)

	p = r.connect()
	p.client.Announce(10)
	p.client.SendUnannounced(testutil.Pattern(0, 10))
	r.same(p.server.TakeChunk(), testutil.Pattern(0, 10))
	p.client.SendUnannounced(testutil.Pattern(0, 100))
	testutil.Eventually(r, "the chunk to leave", func() bool { return r.AwaitsLandings || p.client.Counts().Sent == 2 })
	p.client.Announce(10)
	if cause := p.server.Ended(); errors.Is(cause, transports.ErrClosed) || p.server.Waiting() > 0 {
		r.Errorf("after a chunk that exceeds its announcement, the cause is %v", cause)
	}
}
