package interop

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/handshakes"
)

const (
	// verbatimStart is the first byte of a set-up. HTTP/2 starts with 'P', and TLS
	// with 22.
	verbatimStart = 'V'

	// A connection has silenceLimit to send its first byte, or busySilenceLimit while
	// more than maxSilent are waiting.
	silenceLimit     = 20 * time.Second
	busySilenceLimit = 2 * time.Second
	maxSilent        = 1024
)

// Split shares a port. Verbatim's connections go to the first listener, and all
// others, such as HTTP/2 with or without TLS, to the second. Closing both closes l.
//
// It tells them apart by their first byte. It drops a connection that sends nothing for
// 20 s, or for 2 s while 1,024 others are silent too.
func Split(l net.Listener) (verbatim, other net.Listener) {
	s := &splitter{listener: l, silent: handshakes.New(maxSilent, busySilenceLimit)}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.open.Store(2)
	s.verbatim, s.other = newQueue(s.life, l.Addr(), s.leave), newQueue(s.life, l.Addr(), s.leave)
	go func() { s.end(s.accept()) }()
	return s.verbatim, s.other
}

type splitter struct {
	listener        net.Listener
	silent          *handshakes.Limiter
	verbatim, other *queue
	// open counts the queues that have not been closed.
	open atomic.Int32
	life context.Context
	end  context.CancelCauseFunc
}

func (s *splitter) leave() error {
	if s.open.Add(-1) > 0 {
		return nil
	}
	s.end(net.ErrClosed)
	return s.listener.Close()
}

func (s *splitter) accept() error {
	for {
		socket, ctx, leave, err := s.silent.Accept(s.life, s.listener, func(error) {})
		if err != nil {
			return err
		}
		go func() {
			defer leave()
			if !s.route(ctx, socket) {
				_ = socket.Close()
			}
		}()
	}
}

// route reports whether a server has taken the socket.
func (s *splitter) route(ctx context.Context, socket net.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	unread, first, err := peek(socket)
	if !stop() || err != nil {
		return false
	}
	if first == verbatimStart {
		return s.verbatim.offer(ctx, unread)
	}
	return s.other.offer(ctx, unread)
}
