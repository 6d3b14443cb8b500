package mux

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A fillerLink records which chunks were given filler.
type fillerLink struct {
	idleLink
	filled []int
}

func (l *fillerLink) Detach(index int, filler []byte) {
	if filler != nil {
		l.filled = append(l.filled, index)
	}
}

// Filler must never reach a peer that could still deliver the message.
func TestOnlyAReplyFreesUnacknowledgedChunks(t *testing.T) {
	client, link := newEnd(t, false, transports.Options{}), new(fillerLink)
	client.link = link
	const answered, cancelled, size = 1, 2, 3 * testChunk
	outcomes := map[transports.StreamID]*outcome{}
	for _, id := range []transports.StreamID{cancelled, answered} {
		outcomes[id] = client.put(id, transports.Open, size)
		client.pack()
		client.feed(t, frame{kind: frameGrant, value: 3, stream: id})
		for range 3 {
			client.TakeChunk(nil)
		}
	}
	client.Reset(cancelled)
	client.feed(t, frame{kind: frameMessage, flags: transports.Close, stream: answered})
	if len(link.filled) != 3 || link.filled[0] != 3 || *outcomes[answered] != (outcome{told: 1}) || outcomes[cancelled].told != 0 {
		t.Fatalf("chunks %v were filled; the answered message heard %v, and the cancelled one %v",
			link.filled, outcomes[answered], outcomes[cancelled])
	}
	for range 6 {
		client.ChunkSent()
	}
	if outcomes[answered].told != 1 || outcomes[cancelled].told != 1 {
		t.Errorf("the messages were notified %d and %d times", outcomes[answered].told, outcomes[cancelled].told)
	}
}

// A link that packs a record may have packets of earlier chunks waiting for its flush.
func TestPackingFreesNoChunk(t *testing.T) {
	server, link := newEnd(t, true, transports.Options{}), new(fillerLink)
	server.link = link
	server.feed(t, frame{kind: frameMessage, flags: transports.Open, stream: 1})
	sent := server.put(1, 0, 3*testChunk)
	server.pack()
	server.feed(t, frame{kind: frameGrant, value: 1, stream: 1}, frame{kind: frameAnnounce, flags: transports.Close, value: large, stream: 1})
	server.TakeChunk(nil)
	server.put(1, transports.Close, 0)
	if server.pack(); len(link.filled) > 0 || sent.told > 0 {
		t.Fatalf("chunks %v were filled, and their message was notified %d times", link.filled, sent.told)
	}
	if server.ChunkSent(); sent.told != 1 {
		t.Errorf("the message was notified %d times", sent.told)
	}
}
