package core

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A pinLink is a handLink whose device keeps memory until it is awaited, as a NIC does.
type pinLink struct {
	plainLink
	pinned atomic.Bool
	// onWait stands in for the next wait.
	onWait func()
}

func startPinned(t *testing.T, cfg Config) (*Conn, *pinLink) {
	hand := new(handLink)
	link := &pinLink{plainLink: plainLink{hand}}
	cfg.Limits, cfg.Account = testLimits, NewAccount(64*mib)
	hand.conn = must(New(link, cfg))
	hand.conn.Start()
	t.Cleanup(func() { _ = hand.Close() })
	return hand.conn, link
}

func (*pinLink) Pins() bool            { return true }
func (l *pinLink) Divert(uint64)       { l.pinned.Store(true) }
func (l *pinLink) Detach(uint64, bool) { l.pinned.Store(true) }
func (l *pinLink) AwaitUnpinned()      { l.pinned.Store(false) }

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
func holdChunk(c *Conn) [][]byte {
	for c.Pending()&transports.Records != 0 {
		c.NextRecord().Release()
	}
	pieces, ok := c.NextChunk(nil)
	if !ok {
		panic("no chunk was ready")
	}
	return pieces
}

// A paused peer could otherwise hold up Revoke, or an operation past its deadline.
func TestOperationsByMessagesLendNoMemoryToTheDevice(t *testing.T) {
	memory := bytes.Repeat([]byte{7}, kib)
	lent := func(pieces ...[]byte) bool {
		return len(pieces) != 1 || len(pieces[0]) != kib || &pieces[0][0] == &memory[0]
	}
	for _, kind := range []frameKind{frameRead, frameWrite} {
		owner, _ := startPinned(t, Config{Accept: acceptEcho})
		region := must(owner.Expose(memory, transports.Readable|transports.Writable, func() {}))
		must(0, owner.Receive(encoded(frame{kind: kind, header: handleSize + rangeSize, stream: 1}, region.Handle(), 0, kib)))
		if lent(nextMove(owner, kind == frameRead)...) {
			t.Errorf("the device got the region's memory for a frame of kind %d", kind)
		}
	}
	for _, need := range []transports.Rights{transports.Readable, transports.Writable} {
		user, link := startPinned(t, Config{})
		link.onWait = func() {
			if need == transports.Readable {
				must(0, user.Receive(encoded(frame{kind: frameAnswer, value: uint32(outcomeData), stream: 1})))
			}
			if lent(nextMove(user, need == transports.Writable)...) {
				t.Errorf("the device got the caller's memory for the right %d", need)
			}
			must(0, user.Receive(encoded(frame{kind: frameAnswer, value: uint32(outcomeUnknown), stream: 1})))
		}
		if err := user.Access(t.Context(), 1, need, []transports.Range{{Data: memory}}); !errors.Is(err, ErrUnknownHandle) || link.pinned.Load() {
			t.Errorf("the operation ended with %v, and the device has its memory: %v", err, link.pinned.Load())
		}
	}
}

// Each connection could otherwise hold maxSpare beyond the limit that they share.
func TestCopiesOfAWriteCountAgainstTheQuota(t *testing.T) {
	c, _ := startPinned(t, Config{Accept: acceptEcho})
	region := must(c.Expose(make([]byte, 2*kib), transports.Writable, func() {}))
	must(0, c.Receive(encoded(frame{kind: frameWrite, header: handleSize + rangeSize, stream: 1}, region.Handle(), 0, 2*kib)))
	taken := 0
	for c.quota.TryTake(quota.ReadAhead, kib) {
		taken += kib
	}
	if first, second := nextMove(c, false), nextMove(c, false); len(first) != 1 || len(second) != 0 {
		t.Errorf("without quota, the first chunk got %d places and the second %d", len(first), len(second))
	}
	c.quota.Give(quota.ReadAhead, taken)
	must(0, c.Landed(kib))
	if len(c.NextLandings(nil)) != 1 {
		t.Error("the second chunk got no place after the first had landed")
	}
}

// nextMove returns the memory that the link gets for the first large message, of 1 KiB, that c sends or receives.
func nextMove(c *Conn, sends bool) [][]byte {
	if sends {
		return holdChunk(c)
	}
	must(0, c.Receive(encoded(frame{kind: frameChunk, value: kib, stream: 1})))
	return c.NextLandings(nil)
}

// An accessLink has READ and WRITE, and uses them for each operation but the first.
type accessLink struct {
	transports.Accessor // nil
	accesses            int
}

func (l *accessLink) Access(_ context.Context, _ uint64, _ transports.Rights, ranges []transports.Range) ([]transports.Range, error) {
	l.accesses++
	if l.accesses == 1 {
		return ranges, nil
	}
	return nil, nil
}

// The chunks of the cancelled write could otherwise land over the later one.
func TestAWriteByRDMAWaitsForACancelledOneByMessages(t *testing.T) {
	c, link := startPinned(t, Config{})
	device, ranges := new(accessLink), []transports.Range{{Data: make([]byte, kib)}}
	c.accessor = device
	ctx, cancel := context.WithCancel(t.Context())
	link.onWait = cancel
	for range 2 {
		if err := c.Access(ctx, 1, transports.Writable, ranges); !errors.Is(err, ErrCancelled) || device.accesses != 1 {
			t.Fatalf("got %v, and the device has been offered %d writes", err, device.accesses)
		}
	}
	must(0, c.Receive(encoded(frame{kind: frameAnswer, value: uint32(outcomeCancelled), stream: 1})))
	if err := c.Access(t.Context(), 1, transports.Writable, ranges); err != nil || device.accesses != 2 {
		t.Errorf("once the peer had answered, got %v, and the device had been offered %d writes", err, device.accesses)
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
			holdChunk(c)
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
