package chain

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Sender is the start of a chain.
type Sender struct {
	conn    net.Conn
	failed  chan error
	workers sync.WaitGroup

	mu sync.Mutex
	// more tells the writing goroutine that queue has grown, or that closed is set.
	more               sync.Cond
	queue              []*mem.Buffer
	closed             bool
	written, delivered int64
}

// Dial connects to the first relay. The sender must be closed.
func Dial(ctx context.Context, first Hop, peerTimeout time.Duration) (*Sender, error) {
	conn, err := first.dial(ctx, peerTimeout)
	if err != nil {
		return nil, err
	}
	return newSender(conn), nil
}

func newSender(conn net.Conn) *Sender {
	s := &Sender{conn: conn, failed: make(chan error, 1)}
	s.more.L = &s.mu
	s.workers.Go(s.transmit)
	s.workers.Go(s.readReports)
	return s
}

// Write appends to the stream, and takes over a reference to each buffer. It does not wait,
// and must not follow Close.
func (s *Sender) Write(buffers ...*mem.Buffer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range buffers {
		s.written += int64(len(b.Bytes()))
	}
	s.queue = append(s.queue, buffers...)
	s.more.Signal()
}

func (s *Sender) transmit() {
	var batch []*mem.Buffer
	for closed := false; !closed; {
		s.mu.Lock()
		for len(s.queue) == 0 && !s.closed {
			s.more.Wait()
		}
		batch, s.queue, closed = s.queue, batch[:0], s.closed
		s.mu.Unlock()
		pieces := make(net.Buffers, len(batch))
		for i, b := range batch {
			pieces[i] = b.Bytes()
		}
		if _, err := pieces.WriteTo(s.conn); err != nil {
			s.fail(err)
		}
		for i, b := range batch {
			b.Release()
			batch[i] = nil
		}
	}
}

func (s *Sender) readReports() {
	var count [8]byte
	for {
		if _, err := io.ReadFull(s.conn, count[:]); err != nil {
			s.fail(err)
			return
		}
		s.mu.Lock()
		s.delivered = min(max(int64(le.Uint64(count[:])), s.delivered), s.written)
		s.mu.Unlock()
	}
}

func (s *Sender) fail(cause error) {
	report(s.failed, broken(cause))
	abort(s.conn)
}

// Progress says how many bytes have been written, and how many the last relay has.
func (s *Sender) Progress() (written, delivered int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.written, s.delivered
}

// Failed delivers the cause if the chain breaks anywhere.
func (s *Sender) Failed() <-chan error { return s.failed }

// Close ends the chain, and drops what has not been sent.
func (s *Sender) Close() {
	abort(s.conn)
	s.mu.Lock()
	s.closed = true
	s.more.Signal()
	s.mu.Unlock()
	s.workers.Wait()
}
