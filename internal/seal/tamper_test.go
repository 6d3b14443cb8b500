package seal

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	opens, closes = transports.Open, transports.Close
	// Sizes that are joined, split, and opened aside.
	small, medium, large = 40, 2 * minSegment, openAside
)

type message = transports.Message

// wantRefusal checks that e has heard just so many messages, and has ended.
func wantRefusal(t *testing.T, e *end, heard int) {
	t.Helper()
	if e.broken.Load() == nil {
		t.Fatalf("the connection goes on, after %d messages", len(e.heard))
	}
	<-e.done
	if len(e.heard) != heard || !errors.Is(e.cause, transports.ErrTampered) || e.path.held != 0 {
		t.Errorf("%d messages were heard, not %d; %d receipts leaked; the cause is %v", len(e.heard), heard, e.path.held, e.cause)
	}
}

func with(m message, change func(*message)) message {
	m.Header, m.Body = bytes.Clone(m.Header), bytes.Clone(m.Body)
	change(&m)
	return m
}

func TestWhatThePeerDidNotSendEndsTheConnection(t *testing.T) {
	other := newSession()
	for _, size := range []int{small, medium, large} {
		body := text(size)
		client, server := newEnds(t)
		open, first, second, last := client.seal(1, opens, body), client.seal(1, 0, body), client.seal(1, 0, body), client.seal(1, closes, body)
		beside, whole := client.seal(2, opens, body), client.seal(3, opens|closes, body)
		server.take(open)
		reply := server.seal(1, 0, body)
		stranger := newEnd(t, other, false).seal(1, opens, body)

		// Of each sequence, only the last message is wrong.
		for name, sequence := range map[string][]message{
			"an Open again":             {open, open},
			"a whole call again":        {open, first, second, last, open},
			"a lone message again":      {whole, open, whole},
			"an overtaken Open again":   {whole, beside, open, first, second, last, open},
			"a message again":           {open, first, first},
			"a message dropped":         {open, second},
			"a message before the end":  {open, first, last},
			"to another stream":         {open, beside, with(first, func(m *message) { m.Stream = 2 })},
			"an Open to another stream": {with(open, func(m *message) { m.Stream = 9 })},
			"back to its sender":        {open, reply},
			"from another session":      {stranger},
			"Close added":               {open, with(first, func(m *message) { m.Flags = closes })},
			"Close removed":             {with(whole, func(m *message) { m.Flags = opens })},
			"Open added":                {with(first, func(m *message) { m.Flags = opens })},
			"Open removed":              {open, with(open, func(m *message) { m.Flags = 0 })},
			"an Oversize notice":        {open, with(first, func(m *message) { m.Oversize = 2 * limit })},
			"a shorter body":            {with(open, func(m *message) { m.Body = m.Body[:len(m.Body)/2] })},
			"a longer body":             {with(open, func(m *message) { m.Body = append(m.Body, 0) })},
			"another's body":            {with(open, func(m *message) { m.Body = beside.Body })},
			"the last byte":             {with(open, func(m *message) { m.Body[len(m.Body)-1]++ })},
			"halves exchanged":          {with(open, func(m *message) { m.Body = slices.Concat(m.Body[len(m.Body)/2:], m.Body[:len(m.Body)/2]) })},
			"the body as the header":    {with(open, func(m *message) { m.Header, m.Body = append(m.Header, m.Body...), nil })},
			"no header":                 {with(open, func(m *message) { m.Header = nil })},
			"no seal":                   {{Stream: 1, Flags: opens, Header: make([]byte, labelSize), Body: body}},
		} {
			t.Run(fmt.Sprint(size, "/", name), func(t *testing.T) {
				_, server := newEnds(t)
				server.take(sequence...)
				server.take(client.seal(transports.StreamID(100+len(client.path.sent)), opens, nil))
				wantRefusal(t, server, len(sequence)-1)
			})
		}
	}
}

func TestEveryByteIsAuthenticatedAndNoneIsClear(t *testing.T) {
	for _, size := range []int{0, small, joinBelow} {
		client, _ := newEnds(t)
		m := client.seal(1, opens, text(size))
		wire := slices.Concat(m.Header, m.Body)
		if bytes.Contains(wire, []byte("header")) || bytes.Contains(wire, []byte("clear")) {
			t.Errorf("%d bytes went as %q", size, wire)
		}
		for i := range wire {
			if i > 100 && i < len(wire)-100 && i%61 != 0 {
				continue
			}
			_, server := newEnds(t)
			wire[i] ^= 1 << (i % 8)
			server.take(message{Stream: 1, Flags: opens, Header: wire[:len(m.Header)], Body: wire[len(m.Header):]})
			wire[i] ^= 1 << (i % 8)
			wantRefusal(t, server, 0)
		}
	}
}

// A forged reset must not make the server forget that it has had the call.
func TestAResetLetsNothingBeReplayed(t *testing.T) {
	client, server := newEnds(t)
	open, next := client.seal(1, opens, nil), client.seal(1, 0, nil)
	server.take(open)
	server.path.handler.OnReset(1)
	server.take(next, open)
	wantRefusal(t, server, 1)
}

func TestAPeerThatIgnoresTheLimitIsHeldToIt(t *testing.T) {
	client, server := newEnds(t)
	client.cfg.PeerLimits.MaxMessage++
	server.take(client.seal(1, opens, text(limit+1)), client.seal(1, 0, nil))
	if len(server.heard) != 1 || server.heard[0].Oversize != limit+1 || server.heard[0].Body != nil || server.path.held != 0 {
		t.Errorf("%d messages were heard, and %d receipts leaked", len(server.heard), server.path.held)
	}
}

// checkOneChange sends a message whole, and with one bit of it changed.
func checkOneChange(t *testing.T, body []byte, bit uint64) {
	client, server := newEnds(t)
	first, second := client.seal(1, opens, body), client.seal(1, 0, body)
	if at := int(bit / 8 % uint64(len(second.Header)+len(second.Body))); at < len(second.Header) {
		second.Header[at] ^= 1 << (bit % 8)
	} else {
		second.Body[at-len(second.Header)] ^= 1 << (bit % 8)
	}
	server.take(first, second)
	if wantRefusal(t, server, 1); !bytes.Equal(server.heard[0].Body, body) {
		t.Errorf("a body of %d bytes came changed", len(body))
	}
}

// FuzzPeer is a peer that has the keys, and seals any label and text; and then a
// stranger, who changes what an honest peer sent.
func FuzzPeer(f *testing.F) {
	f.Add(uint64(0), uint32(0), uint32(3), []byte("a header and a body"), uint16(0), uint8(opens))
	f.Add(uint64(1<<64-1), uint32(1<<32-1), uint32(1<<32-1), []byte{}, uint16(5000), uint8(opens))
	f.Add(uint64(9), uint32(0), uint32(0), make([]byte, tagSize), uint16(3), uint8(opens|closes))
	f.Fuzz(func(t *testing.T, position uint64, oversize, headerSize uint32, plain []byte, splitBody uint16, flags uint8) {
		client, server := newEnds(t)
		s := sealer{label: label{position, position, oversize, headerSize}, key: client.sending.keyOf(position)}
		m := message{Stream: 1, Flags: transports.Flags(flags), Header: s.append(nil), Body: make([]byte, splitBody)}
		if splitBody > 0 {
			m.Header = s.key.Seal(m.Header, s.nonceOf(0), plain, s.associated(1, m.Flags, len(m.Body)))
		} else {
			m.Body = s.key.Seal(nil, s.nonceOf(0), plain, s.associated(1, m.Flags, 0))
		}
		server.take(m)
		if _ = server.Close(); server.path.held != 0 || splitBody > 0 && oversize == 0 && len(server.heard) > 0 {
			t.Errorf("%d receipts leaked, and %d messages were heard", server.path.held, len(server.heard))
		}
		checkOneChange(t, slices.Concat(plain[:min(len(plain), limit/2)], make([]byte, splitBody)), position)
	})
}

// The sealed header of a split message is as good a ciphertext as a joined body, and
// here the two have the same size.
func TestASplitMessageCannotPassAsJoined(t *testing.T) {
	client, server := newEnds(t)
	client.Send(&transports.Outgoing{Stream: 1, Flags: opens, Header: text(joinBelow), Body: [][]byte{text(joinBelow + 2*tagSize)}, Notify: ignored{}})
	server.take(with(client.path.sent[0], func(m *message) { m.Header, m.Body = m.Header[:labelSize], m.Header[labelSize:] }))
	wantRefusal(t, server, 0)
}
