package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/verbatim-rpc/verbatim/transports"
)

// Both lanes share the socket. A record or a chunk follows four bytes, which hold its size
// and, for a chunk, chunkBit.
const (
	maxRecord, maxChunk = 32 << 10, 128 << 10
	chunkBit            = 1 << 31
)

// A link has one goroutine that sends and one that receives.
type link struct {
	socket net.Conn
	wake   chan struct{}
	// ctx ends with the link, and keeps the first cause.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
}

func newLink(socket net.Conn) *link {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &link{socket: socket, wake: make(chan struct{}, 1), ctx: ctx, cancel: cancel}
}

func (*link) Sizes() (record, chunk int) { return maxRecord, maxChunk }
func (*link) Info() transports.Info      { return transports.Info{Transport: unixTransport{}.Name()} }
func (*link) Stats() transports.Stats    { return transports.Stats{} }

func (l *link) Start(e transports.Endpoint) {
	l.running.Go(func() {
		var sender sync.WaitGroup
		sender.Go(func() { l.fail(l.send(e)) })
		l.fail(l.receive(e))
		sender.Wait() // Closed must be the last call
		e.Closed(context.Cause(l.ctx))
	})
}

func (l *link) Wake() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *link) Close() error {
	l.fail(transports.ErrClosed)
	l.running.Wait()
	return nil
}

func (l *link) fail(cause error) {
	l.cancel(cause)
	_ = l.socket.Close() // which ends a read or a write that waits
}

// send lets the lanes take turns, so that neither holds up the other.
func (l *link) send(e transports.Endpoint) error {
	for {
		if record := e.NextRecord(); record != nil {
			err := l.write(0, record.Bytes())
			record.Release()
			if err != nil {
				return err
			}
		}
		if pieces, ok := e.NextChunk(nil); ok {
			if err := l.write(chunkBit, pieces...); err != nil {
				return err
			}
			e.ChunkSent()
		}
		if e.Pending()&(transports.Records|transports.Chunks) == 0 {
			select {
			case <-l.wake:
			case <-l.ctx.Done():
				return nil
			}
		}
	}
}

func (l *link) write(prefix uint32, pieces ...[]byte) error {
	for _, piece := range pieces {
		prefix += uint32(len(piece))
	}
	all := append(net.Buffers{binary.LittleEndian.AppendUint32(nil, prefix)}, pieces...)
	if _, err := all.WriteTo(l.socket); err != nil {
		return transports.ErrPeerClosed
	}
	return nil
}

func (l *link) receive(e transports.Endpoint) error {
	reader, buffer := bufio.NewReader(l.socket), make([]byte, maxRecord)
	for {
		if _, err := io.ReadFull(reader, buffer[:4]); err != nil {
			return transports.ErrPeerClosed
		}
		prefix, into := binary.LittleEndian.Uint32(buffer), buffer
		size, isChunk := int(prefix&^chunkBit), prefix&chunkBit != 0
		if isChunk {
			// Its record came first, on the same socket, so an honest peer's chunk has a landing.
			into, _ = e.NextLanding()
		}
		if size > len(into) {
			return fmt.Errorf("the peer sent %d bytes, and there is room for %d", size, len(into))
		}
		_, err := io.ReadFull(reader, into[:size])
		switch {
		case err != nil:
			err = transports.ErrPeerClosed
		case isChunk:
			err = e.Landed(size)
		default:
			err = e.Receive(into[:size])
		}
		if err != nil {
			return err
		}
	}
}
