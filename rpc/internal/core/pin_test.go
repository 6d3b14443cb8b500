package core

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A pinLink is a handLink whose device keeps memory until it is awaited, as a NIC does.
type pinLink struct {
	plainLink
	pinned, zeroed atomic.Bool
	woken          chan struct{}
	// unpin, if it is set, holds AwaitUnpinned up. onWait stands in for the next wait.
	unpin  chan struct{}
	onWait func()
}

func startPinned(t *testing.T, cfg Config) (*Conn, *pinLink) {
	hand := new(handLink)
	link := &pinLink{plainLink: plainLink{hand}, woken: make(chan struct{}, 1)}
	cfg.Limits, cfg.Account = testLimits, NewAccount(64*mib)
	hand.conn = must(New(link, cfg))
	hand.conn.Start()
	t.Cleanup(func() { _ = hand.Close() })
	return hand.conn, link
}

func (*pinLink) Pins() bool      { return true }
func (l *pinLink) Wake()         { signal(l.woken) }
func (l *pinLink) Divert(uint64) { l.pinned.Store(true) }

func (l *pinLink) Detach(_ uint64, unread bool) {
	l.pinned.Store(true)
	l.zeroed.Store(unread)
}

func (l *pinLink) AwaitUnpinned() {
	if l.unpin != nil {
		<-l.unpin
	}
	l.pinned.Store(false)
}

func (l *pinLink) Wait(ready chan struct{}, cancel <-chan struct{}, flush bool) bool {
	if f := l.onWait; f != nil {
		l.onWait = nil
		f()
		return true
	}
	return l.plainLink.Wait(ready, cancel, flush)
}

func encoded(f frame, words ...uint64) []byte {
	b := make([]byte, frameSize)
	f.put(b)
	for _, word := range words {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return b
}

// holdChunk takes c's records and then one chunk, which stays in the link.
func holdChunk(t *testing.T, c *Conn) {
	for c.Pending()&transports.Records != 0 {
		c.NextRecord().Release()
	}
	if _, ok := c.NextChunk(nil); !ok {
		t.Fatal("no chunk was ready")
	}
}

// The answer lets the writer go on by RDMA, which a chunk that is still due could overwrite.
func TestACancelledWriteIsAnsweredOnceItCannotLand(t *testing.T) {
	c, link := startPinned(t, Config{Accept: acceptEcho})
	link.unpin = make(chan struct{})
	defer close(link.unpin)
	region := must(c.Expose(make([]byte, kib), transports.Writable, func() {}))
	must(0, c.Receive(encoded(frame{kind: frameWrite, header: handleSize + rangeSize, stream: 1}, region.Handle(), 0, kib)))
	must(0, c.Receive(encoded(frame{kind: frameChunk, value: kib, stream: 1})))
	c.NextLanding()
	must(0, c.Receive(encoded(frame{kind: frameCancel, stream: 1})))
	answered := func() bool {
		records, _ := take(c)
		return bytes.Contains(bytes.Join(records, nil), encoded(frame{kind: frameAnswer, value: uint32(outcomeCancelled), stream: 1}))
	}
	if answered() {
		t.Fatal("it was answered while the device could write to the region")
	}
	link.unpin <- struct{}{}
	for !answered() {
		<-link.woken
	}
}

// A NIC lands what it has receives for, even in a region that is being revoked.
func TestARefusedWriteSendsNoZeros(t *testing.T) {
	c, link := startPinned(t, Config{})
	link.onWait = func() {
		holdChunk(t, c)
		must(0, c.Receive(encoded(frame{kind: frameAnswer, value: uint32(outcomeUnknown), stream: 1})))
	}
	err := c.Access(t.Context(), 1, transports.Writable, []transports.Range{{Data: make([]byte, kib)}})
	if !errors.Is(err, ErrUnknownHandle) || link.zeroed.Load() {
		t.Errorf("the write ended with %v, and the link may send zeros: %v", err, link.zeroed.Load())
	}
}

func TestSendWaitsForTheDeviceIfTheServerEndsItsStream(t *testing.T) {
	for ended := false; !ended; { // on a busy machine, Send may not wait at all
		c, link := startPinned(t, Config{})
		server, _ := startPinned(t, Config{Accept: acceptEcho})
		tell := func(from, to *Conn) {
			records, _ := take(from)
			must(0, give(to, records, nil))
		}
		tell(server, c)
		s, opening, m := new(Stream), message(nil), message(make([]byte, mib/2))
		opening.Header, m.Refers = append(opening.Header, 'h'), true
		must(0, c.Open(s, opening))
		link.onWait = func() {
			must(0, c.Receive(encoded(frame{kind: frameGrant, header: 1, stream: 1})))
			holdChunk(t, c)
			must(0, c.Receive(encoded(frame{kind: frameMessage, flags: flagEnd, stream: 1})))
			ended = true
		}
		tell(c, server)
		must(0, s.Send(m, false, nil))
		if link.pinned.Load() {
			t.Fatal("Send returned while the device was reading its message")
		}
		s.Close()
	}
}
