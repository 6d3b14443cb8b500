package group

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// Package wiretest replays a connection with calls. These are the notes that set up a feed.
func TestWireNotes(t *testing.T) {
	p := recording.Open(t, "group-notes")
	endpoint := mcast.Endpoint{
		Address: verbs.Address{GID: netip.MustParseAddr("10.0.0.2"), UDPPort: 50002}, QP: 1, Soft: true, MTU: 1024, Window: 65536, Token: 2,
	}
	terms := mcast.Terms{
		First: 3, MTU: 512, Group: verbs.Address{GID: netip.MustParseAddr("239.192.0.1"), UDPPort: 4792}, TrafficClass: 4, ServiceLevel: 5,
	}
	onInfiniBand := mcast.Endpoint{Address: verbs.Address{GID: netip.MustParseAddr("fe80::1"), LID: 6}, QP: 1, MTU: 4096}
	for _, c := range []struct {
		label string
		note
	}{
		{"refused", note{Kind: noteRefused, Error: "why"}},
		{"prepare for a switch", note{Kind: notePrepare, ID: 1, Feed: 7, Mode: mcast.Switched}},
		{"prepare for multicast", note{Kind: notePrepare, ID: 1, Feed: 7, Mode: mcast.Multicast, Terms: terms}},
		{"prepare for a chain", note{Kind: notePrepare, ID: 1, Feed: 7, Mode: mcast.Chain}},
		{"offer", note{ID: 1, Endpoint: endpoint}},
		{"offer on InfiniBand", note{ID: 1, Endpoint: onInfiniBand}},
		{"offer of a relay", note{ID: 1, Hop: &chain.Hop{Ticket: "T"}}},
		{"connect", note{Kind: noteConnect, ID: 2, Feed: 7, Terms: terms, Endpoint: endpoint, Key: bytes.Repeat([]byte{'k'}, keySize)}},
		{"connect a relay", note{Kind: noteConnect, ID: 2, Feed: 7, Hop: &chain.Hop{Address: netip.MustParseAddrPort("10.0.0.2:7000"), Ticket: "T"}}},
		{"cannot connect", note{ID: 2, Error: "why"}},
		{"heard", note{Kind: noteHeard, ID: 3, Feed: 7}},
		{"has heard", note{ID: 3, Heard: true}},
		{"leave", note{Kind: noteLeave, Feed: 7}},
		{"failed", note{Kind: noteFailed, Feed: 7, Error: "why"}},
	} {
		recording.JSON(p, c.label, c.note)
	}
}

// Only a group that is not commutative says these, but for the keys of a feed's tags.
func TestWirePositions(t *testing.T) {
	p := recording.Open(t, "group-positions")
	earlier := []mark{{Sender: 8, Position: 9}}
	for _, c := range []struct {
		label string
		note
	}{
		{"promised", note{Kind: notePromised, ID: 1, Name: "log"}},
		{"promise", note{ID: 1, Term: 4, Complete: true}},
		{"hello", note{Kind: noteHello, ID: 2, Sender: 1<<64 - 1, Member: 2, Epoch: 3, Targets: 4}},
		{"hello with a name", note{Kind: noteHello, ID: 2, Sender: 1, Member: 2, Epoch: 3, Name: "log", Term: 5, Won: true}},
		{"report", note{ID: 2, Known: true, Position: 5, Last: place{4, 3}, Complete: true, Earlier: earlier}},
		{"report in doubt", note{ID: 2, Known: true, Position: 5, Error: "why"}},
		{"report of failures", note{ID: 2, Known: true, Position: 5, Failed: []uint64{4}, FailedAfter: 2}},
		{"report to the next sender", note{ID: 2, Stale: true, Outcomes: []outcomes{{Sender: 8, After: 2, Last: 9, Failed: []uint64{4}}}}},
		{"report to the next writer", note{ID: 2, Outcomes: []outcomes{{Term: 3, Last: 9}}}},
		{"start", note{Kind: noteStart, ID: 3, Position: 5, Last: place{4, 3}, Since: 2, Admitted: true, Complete: true, Stale: true, Earlier: earlier}},
		{"started stale", note{ID: 3, Stale: true}},
		{"earlier", note{Kind: noteEarlier, Earlier: earlier}},
		{"complete", note{Kind: noteComplete}},
		{"fenced", note{Kind: noteRefused, Error: "why", Fenced: true}},
		{"stale", note{Kind: noteStale}},
		{"excused", note{Kind: noteExcused, Position: 4}},
		{"skip", note{Kind: noteSkip, Position: 6}},
		{"connect", note{Kind: noteConnect, Feed: 7, OwnKey: bytes.Repeat([]byte{'o'}, keySize), Index: 1, Tags: 2}},
	} {
		recording.JSON(p, c.label, c.note)
	}
	key := func(b byte) []byte { return bytes.Repeat([]byte{b}, keySize) }
	p.Bytes("call with two tags", protected(t, 5, "a body", key('k'), key('a'), key('b')))
}

func TestWireFeedCalls(t *testing.T) {
	const header, body = "a header", "and a body"
	p := recording.Open(t, "group-feed")
	for _, key := range [][]byte{nil, bytes.Repeat([]byte{'k'}, keySize)} {
		guard, err := newGuard(key)
		if err != nil {
			t.Fatal(err)
		}
		call := mem.Get(prefixSize + len(header) + len(body) + crcSize)
		prefix{number: 5, header: len(header), body: len(body)}.put(call.Bytes())
		copy(call.Bytes()[prefixSize:], header+body)
		written := guard.protect(call)
		label := fmt.Sprintf("call with a key of %d bytes", len(key))
		recording.Value(p, label, "5, "+header+", "+body, written.Bytes(), func(b []byte) (got string) {
			a := assembler{guard: guard, admit: func(prefix) error { return nil }, deliver: func(a arrival) {
				got = fmt.Sprintf("%d, %s, %s", a.number, a.Header, a.Body)
			}}
			if err := a.take(b); err != nil {
				t.Error(err)
			}
			return got
		})
		written.Release()
		call.Release()
	}
}

func TestAMemberIgnoresALaterVersionsNotes(t *testing.T) {
	p, stop := startMember(t, "", nil)
	defer stop()
	p.greet(`"novelty":[1],`)
	say(&p.notes, `{"kind":"novelty","feed":7,"shape":{}}`)
	say(&p.notes, `{"kind":"promised","id":8,"novelty":true}`)
	recording.Covers(t, []byte(p.hear()), []byte(`{"id":8}`))
}
