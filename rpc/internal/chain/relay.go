package chain

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// readSize is the most that a relay passes on at once.
const readSize = 128 << 10

// A Listener has the relays of one server that wait for their predecessors. Its zero value is ready.
type Listener struct {
	mu      sync.Mutex
	waiting map[string]*Relay
}

// Accept takes a connection whose greeting has been read. After an error it is still the caller's.
func (l *Listener) Accept(conn net.Conn) error {
	var key [keySize]byte
	if _, err := io.ReadFull(conn, key[:]); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.waiting[string(key[:])]
	if r == nil {
		return errors.New("no chain is expected with this key")
	}
	delete(l.waiting, string(key[:]))
	r.arrived <- conn
	return nil
}

// A Relay is one member's part in a chain.
type Relay struct {
	listener *Listener
	ticket   string
	// arrived brings the predecessor's connection.
	arrived chan net.Conn
	failed  chan error
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
}

// NewRelay returns a relay that expects one predecessor. It must be closed.
func (l *Listener) NewRelay() *Relay {
	r := &Relay{listener: l, ticket: rand.Text(), arrived: make(chan net.Conn, 1), failed: make(chan error, 1)}
	r.life, r.end = context.WithCancel(context.Background())
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting == nil {
		l.waiting = make(map[string]*Relay)
	}
	l.waiting[keyOf(r.ticket)] = r
	return r
}

// Ticket is what its predecessor must know.
func (r *Relay) Ticket() string { return r.ticket }

// Connect dials the next relay, unless next is nil, and starts to relay. take gets the stream
// in pieces, each valid until it returns; its error breaks the chain.
func (r *Relay) Connect(ctx context.Context, next *Hop, peerTimeout time.Duration, take func([]byte) error) error {
	// A relay welcomes its predecessor only once it has a successor, so dialling starts at the end.
	var successor net.Conn
	if next != nil {
		var err error
		if successor, err = next.dial(ctx, peerTimeout); err != nil {
			return err
		}
		context.AfterFunc(r.life, func() { abort(successor) })
	}
	r.workers.Go(func() {
		select {
		case predecessor := <-r.arrived:
			context.AfterFunc(r.life, func() { abort(predecessor) })
			r.fail(r.relay(predecessor, successor, take))
		case <-r.life.Done():
		}
	})
	return nil
}

func (r *Relay) relay(predecessor, successor net.Conn, take func([]byte) error) error {
	if _, err := io.WriteString(predecessor, welcome); err != nil {
		return broken(err)
	}
	if successor != nil {
		r.workers.Go(func() { r.fail(passReports(predecessor, successor)) })
	}
	var count [8]byte
	for buffer, total := make([]byte, readSize), uint64(0); ; {
		n, err := predecessor.Read(buffer)
		if err == nil && successor != nil {
			_, err = successor.Write(buffer[:n])
		}
		if err != nil {
			return broken(err)
		}
		if err := take(buffer[:n]); err != nil {
			return err
		}
		if successor == nil {
			total += uint64(n)
			le.PutUint64(count[:], total)
			_, _ = predecessor.Write(count[:]) // the next Read has the error
		}
	}
}

func passReports(predecessor, successor net.Conn) error {
	var counts [512]byte
	for {
		n, err := successor.Read(counts[:])
		if err == nil {
			_, err = predecessor.Write(counts[:n])
		}
		if err != nil {
			return broken(err)
		}
	}
}

// ErrBroken is wrapped when a relay stops for no fault of its own.
var ErrBroken = errors.New("the chain has broken")

func broken(cause error) error { return fmt.Errorf("%w: %w", ErrBroken, cause) }

// fail closes both connections, by which the failure travels along the chain.
func (r *Relay) fail(cause error) {
	report(r.failed, cause)
	r.end()
}

// Failed delivers the cause if the relay stops working.
func (r *Relay) Failed() <-chan error { return r.failed }

// Close frees the relay. It returns when take is no longer called.
func (r *Relay) Close() {
	r.listener.mu.Lock()
	delete(r.listener.waiting, keyOf(r.ticket))
	r.listener.mu.Unlock()
	r.end()
	r.workers.Wait()
	if len(r.arrived) > 0 {
		abort(<-r.arrived)
	}
}
