package core

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A step of FuzzEnds has five bytes. The first is one of these, or else a kind of frame. The
// others are its flags, its stream, and indexes into fuzzSizes for its header and value.
const (
	stepChunk = iota + byte(frameWait) + 1
	stepLanding
	stepSend
	stepWait
	stepCancel
	stepRecord
	steps
)

var fuzzSizes = []uint32{0, 1, 2, 100, messageCost, callCost + 1, 4 * kib, 32 * kib, 32*kib + 1, 64 * kib,
	callCost + 1 + 64*kib, messageCost + 64*kib, mib, mib + 1, 1 << 31, 1<<32 - 1}

// FuzzEnds has a peer say anything to a server, and to a client with calls of each kind. Memory
// must stay bounded, and when the connection ends, all calls must end and all memory come back.
func FuzzEnds(f *testing.F) {
	const open, end, granted, unary, holds = byte(flagOpen), byte(flagEnd), byte(flagGranted), 1 << 4, 2 << 4
	fr := func(kind frameKind, rest ...byte) []byte { return append([]byte{byte(kind)}, rest...) }
	chunk, announce, send := []byte{stepChunk, 0, 0, 0, 7}, fr(frameChunk, 0, 1, 0, 7), []byte{stepSend, 0, 0, 0, 0}
	for _, script := range [][][]byte{
		{fr(frameMessage, open|end|unary, 1, 1, 3), send, fr(framePing, 0, 0, 0, 0), fr(frameDrain, 0, 0, 0, 0)},
		{fr(frameOffer, open, 1, 0, 10), fr(frameMessage, open|end|granted|unary, 1, 1, 9), announce, chunk, chunk, announce, send},
		{fr(frameMessage, open, 2, 0, 0), fr(frameOffer, 0, 2, 0, 11), fr(frameMessage, granted, 2, 0, 9), announce, {stepLanding, 0, 0, 0, 0}, fr(frameReset, 0, 2, 0, 0), chunk},
		{fr(frameMessage, open|holds, 3, 1, 0), fr(frameMessage, 0, 3, 0, 6), fr(frameOffer, open, 4, 0, 12), fr(frameOffer, open, 5, 0, 12), {stepWait, 0, 0, 0, 0}, send},
		{fr(frameGrant, 0, 1, 0, 0), send, fr(frameMessage, end, 1, 0, 9), announce, {stepLanding, 0, 0, 0, 0}, {stepCancel, 0, 1, 0, 0}, chunk},
		{fr(frameCredit, open, 0, 0, 12), fr(frameCredit, 0, 0, 0, 12), fr(frameGrant, 0, 2, 0, 0), fr(frameWindow, 0, 2, 12, 0), send, fr(frameHeader, 0, 2, 3, 0), fr(frameRecall, 0, 0, 0, 1), fr(frameClose, 0, 0, 3, 0)},
		{fr(frameOffer, open, 8|1, 0, 10), fr(frameAskTime, 0, 1, 0, 0), fr(frameMessage, open|end|granted|unary, 1, 1, 9), announce, chunk, fr(frameTime, 6, 1, 15, 15), fr(frameWait, 15, 2, 1, 1), send},
		{chunk, chunk, fr(frameReturn, open, 0, 0, 6), {stepRecord, 0, 0, 0, 3}},
		slices.Repeat([][]byte{chunk}, 100),
	} {
		f.Add(slices.Concat(script...))
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		for _, server := range []bool{true, false} {
			held := mem.Held()
			synctest.Test(t, func(t *testing.T) { playScript(t, script[:min(len(script), 5*200)], server) })
			if left := mem.Held() - held; left != 0 {
				t.Errorf("%d bytes of buffers were never released", left)
			}
		}
	})
}

var zeros = make([]byte, 2*mib)

func playScript(t *testing.T, script []byte, server bool) {
	const limit = mib
	cfg := Config{Account: NewAccount(limit)}
	if server {
		cfg.Accept, cfg.Borrow = acceptEcho, len(script)%2 == 0
	}
	c := startConn(cfg)
	cancel := func(byte) {}
	if !server {
		cancel = startCalls(c)
	}
	p := player{Conn: c}
	for ; len(script) >= 5 && c.Cause() == nil; script = script[5:] {
		if script[0]%steps == stepCancel {
			cancel(script[2])
		} else if p.step(script) != nil {
			break
		}
		synctest.Wait()
		// A message may be beyond the quota in each of Requests, Kept and Awaited.
		_, others := cfg.Account.Held()
		c.mu.Lock()
		if others > limit+3*int64(testLimits.MaxMessage+MaxHeader(testLimits, server)) || c.spareSize > limit {
			t.Errorf("the quota holds %d bytes, and spare chunks have %d", others, c.spareSize)
		}
		c.mu.Unlock()
	}
	_ = c.Close()
	time.Sleep(time.Minute)
	if replies, others := cfg.Account.Held(); replies != 0 || others != 0 || c.streams.Len() > 0 {
		t.Errorf("%d streams are left, with %d bytes of replies and %d others", c.streams.Len(), replies, others)
	}
}

// startCalls opens streams 1 to 4, and returns a function that cancels one.
func startCalls(c *Conn) (cancel func(stream byte)) {
	var cancels [4]context.CancelFunc
	for i := range cancels {
		s := &Stream{Borrow: i >= 2}
		ctx, cancel := context.WithCancel(context.Background())
		cancels[i] = cancel
		referring := func(size int) *Message {
			m := message(zeros[:size])
			m.Refers = true
			return m
		}
		go func() {
			var r Received
			var err error
			if i%2 == 0 {
				s.Into = make([]byte, 64*kib)
				err = c.Call(ctx, s, referring(100*kib>>(4*i)), &r)
			} else {
				err = c.Open(s, message(nil))
				if err == nil {
					go func() {
						for n := range 8 {
							if err := s.Send(referring(300*kib>>(n%3*4)), false, nil); err != nil {
								break
							}
						}
					}()
				}
			}
			for ; err == nil; err = s.Recv(&r, ctx.Done()) {
				r.Buffer.Release()
			}
			s.Close()
		}()
		synctest.Wait()
	}
	return func(stream byte) { cancels[(stream-1)%4]() }
}

// A player is a link that keeps its promises, to a peer that has none.
type player struct {
	*Conn
	places [][]byte
}

func (p *player) addPlace() {
	if into, _ := p.NextLanding(); into != nil {
		p.places = append(p.places, into)
	}
}

func (p *player) step(s []byte) error {
	header, value := fuzzSizes[int(s[3])%len(fuzzSizes)], fuzzSizes[int(s[4])%len(fuzzSizes)]
	switch kind := s[0] % steps; kind {
	case stepChunk:
		if len(p.places) == 0 {
			p.addPlace()
		}
		if len(p.places) > 0 {
			n := min(len(p.places[0]), int(value))
			p.places = p.places[1:]
			return p.Landed(n)
		}
	case stepLanding:
		p.addPlace()
	case stepSend:
		take(p.Conn)
	case stepWait:
		time.Sleep(stallLimit + time.Second)
	case stepRecord:
		return p.Receive(bytes.Clone(s[1:][:min(len(s)-1, int(value))]))
	default:
		f := frame{kind: frameKind(kind), flags: frameFlags(s[1]&15) | frameFlags(s[2]&8)<<1, stream: streamID(s[2] % 8), header: header, value: value}
		record := make([]byte, frameSize+min(f.payload(), 100*kib))
		f.put(record)
		if len(record) > frameSize {
			record[len(record)-1] = "-uhkr---"[s[1]>>4%8]
		}
		return p.Receive(record)
	}
	return nil
}
