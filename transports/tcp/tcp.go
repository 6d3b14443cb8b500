// Package tcp carries connections over the TCP connection that set them up. It
// works wherever TCP does, and is what the other transports fall back to.
package tcp

import (
	"context"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
)

// Transport is the transport "tcp". It has no use for the options that concern a
// device, a controller or a recovery scheme.
type Transport struct{}

// engines has drivers for the connections that this process dialled, and
// others for those that it accepted.
var engines driver.Shared[bool, *engine]

// Name implements [transports.Transport].
func (Transport) Name() string { return "tcp" }

// Dial implements [transports.Transport].
func (t Transport) Dial(_ context.Context, s *transports.Setup) (transports.Link, error) {
	if err := s.Send(struct{}{}); err != nil {
		return nil, err
	}
	if err := s.Receive(&struct{}{}); err != nil {
		return nil, err
	}
	return t.start(s, false)
}

// Accept implements [transports.Transport].
func (t Transport) Accept(_ context.Context, s *transports.Setup) (transports.Link, error) {
	if err := s.Receive(&struct{}{}); err != nil {
		return nil, err
	}
	if err := s.Send(struct{}{}); err != nil {
		return nil, err
	}
	return t.start(s, true)
}

func (t Transport) start(s *transports.Setup, accepting bool) (transports.Link, error) {
	d, e, release, err := engines.Spread(accepting, s.Options.Pollers, newEngine)
	if err != nil {
		return nil, err
	}
	l, socket := &link{engine: e}, s.Socket
	l.timer.Task = l
	tcpinfo.TuneLocal(socket)
	if l.fd, err = takeSocket(socket); err != nil {
		release()
		return nil, err
	}
	l.silence = tcpinfo.WatchWrites(l.fd, s.Options.PeerTimeout, func(cause error) { l.driver.Fail(cause) })
	d.Do(func() {
		l.driver = d.NewLink(l, accepting, func() {
			// A relay may be stuck on a peer that does not read. Any other socket is closed.
			_ = socket.SetDeadline(time.Now().Add(relayLinger))
			release()
		})
	})
	l.driver.SetInfo(transports.Info{Transport: t.Name()})
	return l.driver, nil
}
