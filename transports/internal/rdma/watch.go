package rdma

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
)

// After set-up, the TCP connection carries only these bytes.
const (
	ping = 1
	pong = 2
	// proof is followed by the 8 bytes that a binding response brought.
	proof = 3
	// These are the steps by which a link resumes. A Position follows the second, and a bool the third.
	suspend, position, connected = 4, 5, 6
)

// A watch decides when a peer is gone. TCP says when its process or its machine
// has died. Silence on the data path could be a pause, which must not end the
// connection, so then the watch pings over TCP: a peer that answers is running,
// and after the timeout it is the data path that is dead.
type watch struct {
	socket  net.Conn
	timeout time.Duration
	// fail ends the connection, under the driver's lock.
	fail func(error)
	// admit takes a proof, at the end whose peer can move.
	admit func(uint64)

	// resumer may be nil. asked says that suspend has been sent, and the link has yet to resume.
	resumer   Resumer
	resumedAt time.Time
	asking    sync.Mutex
	asked     bool

	mu                  sync.Mutex
	started, stopped    bool
	unanswered, proving atomic.Bool

	// The driver's lock guards these.
	stalledAt, awakeSince, pingedAt cc.Time
}

// start takes over the socket.
func (w *watch) start(end func(error), poll func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		_ = w.socket.Close()
		return
	}
	w.started = true
	go func() { end(w.read(poll)) }()
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	if w.started {
		_ = w.socket.Close() // this is how the peer learns; nothing is left to flush
	}
}

// read returns why the connection is to end.
func (w *watch) read(poll func()) error {
	for {
		if err := w.await(poll, suspend); err != nil {
			return err
		}
		if err := w.resume(poll); err != nil {
			return err
		}
	}
}

// await reads up to a step of resuming. It answers pings, each after a poll of the engine, which
// acknowledges what has arrived however busy this end is.
func (w *watch) await(poll func(), step byte) error {
	var b [1]byte
	for {
		_, err := io.ReadFull(w.socket, b[:])
		switch {
		case err != nil:
			return lostPeer(err)
		case b[0] == step && w.resumer != nil:
			return nil
		case b[0] == ping:
			poll()
			w.write(pong)
		case b[0] == pong:
			w.unanswered.Store(false)
		case b[0] == proof && w.admit != nil:
			var value uint64
			if binary.Read(w.socket, binary.LittleEndian, &value) == nil { // or else the next read fails too
				w.admit(value)
			}
		default:
			return fmt.Errorf("the peer broke the protocol: it sent byte %#x after set-up", b[0])
		}
	}
}

// lostPeer explains the error of a read, if there is one.
func lostPeer(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		return transports.ErrPeerClosed
	}
	return fmt.Errorf("lost the peer: %w", err)
}

func (w *watch) write(b ...byte) {
	_, _ = w.socket.Write(b) // the next read reports a failure
}

func (w *watch) running() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.started
}

// prove returns a proof to the peer, unless one is on its way. It reports false during set-up.
func (w *watch) prove(value uint64) bool {
	running := w.running()
	if running && !w.proving.Swap(true) {
		go func() {
			w.write(binary.LittleEndian.AppendUint64([]byte{proof}, value)...)
			w.proving.Store(false)
		}()
	}
	return running
}

// stalled is called at each timeout of a flow that has long made no progress.
func (w *watch) stalled(now cc.Time, cause string) {
	if !w.running() {
		return // set-up has its own deadline
	}
	waiting := w.unanswered.Swap(true)
	if now.Sub(w.stalledAt) >= flow.StallAfter || waiting && now.Sub(w.pingedAt) > flow.StallAfter/2 {
		w.awakeSince = now // a new stall, or a peer that is not running
	}
	w.stalledAt = now
	switch {
	case waiting:
	case now.Sub(w.awakeSince) >= w.timeout:
		w.fail(fmt.Errorf("%w: the peer answers over TCP, but %s", transports.ErrDeadPath, cause))
	default:
		w.pingedAt = now
		go w.write(ping)
	}
}
