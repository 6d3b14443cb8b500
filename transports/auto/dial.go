package auto

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	// probeTimeout is what a dead data path costs when there is another to try.
	probeTimeout = 250 * time.Millisecond
	// lastProbeTimeout is for the last way, where patience is all that is left.
	lastProbeTimeout = 5 * time.Second
)

// A way is a transport and a device to try.
type way struct{ transport, device string }

// ways lists what t allows, best first.
func (t *Target) ways() []way {
	name := t.Transport
	switch name {
	case Scheme:
		name = "rc"
	case "rc", "ud":
	default:
		return []way{{name, t.Device}}
	}
	switch {
	case t.Device != "":
		return []way{{name, t.Device}}
	case t.Port != 0 || t.GID != nil:
		return []way{{name, transports.AnyHardware}}
	}
	// Neither shared memory nor TCP could honour these. A traffic class or service level only
	// says what to use if there is a fabric.
	if t.Transport != Scheme || t.Controller != "" || t.Recovery != "" || t.UDPPort != 0 {
		return []way{{name, transports.AnyHardware}, {name, softroce.Name}}
	}
	return []way{{"shm", ""}, {name, transports.AnyHardware}, {"tcp", ""}}
}

// Dial connects in the best way that the target allows. The Info
// says which that is, and why no better one worked.
func Dial(ctx context.Context, t Target) (link transports.Link, info transports.Info, err error) {
	if err := t.conflict(); err != nil {
		return nil, info, err
	}
	if t.deviceCount() > 1 {
		return t.dialSeveral(ctx)
	}
	t.Config = t.WithDefaults()
	var skipped []transports.Skip
	var l *setupConn
	ways := t.ways()
	for i, w := range ways {
		last := i == len(ways)-1
		cause := deadPaths.recall(t.Address, w)
		if cause == nil || last {
			if l == nil {
				socket, err := new(net.Dialer).DialContext(ctx, "tcp", t.Address)
				if err != nil {
					return nil, info, err
				}
				tcpinfo.WatchPeer(socket, t.PeerTimeout)
				l = newSetupConn(socket)
			}
			if w.transport == "shm" && !last && !tcpinfo.Of(l.socket).OnOneMachine() {
				continue // that is no fault, and so nothing to report
			}
			h := t.newAttempt(l, w, last)
			link, err := t.try(ctx, h)
			if err == nil {
				info = h.describe(link)
				info.Skipped = skipped
				return link, info, nil
			}
			hopeless := ctx.Err() != nil || isHopeless(err)
			// An attempt that fails before an envelope is sent leaves the socket for the next.
			if h.sent || last || hopeless {
				_ = l.socket.Close()
				l = nil
			}
			if hopeless {
				return nil, info, err
			}
			cause = err
			if errors.Is(err, transports.ErrDeadPath) {
				deadPaths.remember(t.Address, w, err)
			}
		}
		skipped = append(skipped, transports.Skip{Transport: w.transport, Device: w.device, Cause: cause})
	}
	return nil, info, failure(skipped)
}

// isHopeless reports whether no other transport would fare better.
func isHopeless(err error) bool {
	return errors.Is(err, errNotVerbatim) || errors.Is(err, errVersion) || errors.Is(err, errSlowSetup) || errors.Is(err, errTLS)
}

func (t *Target) newAttempt(l *setupConn, w way, last bool) *handshake {
	cfg := t.Config
	cfg.Device = w.device
	h := newHandshake(l, cfg, false)
	h.transport, h.setup.Insist, h.setup.ProbeTimeout = w.transport, t.Device != "", probeTimeout
	if last {
		h.setup.ProbeTimeout = lastProbeTimeout
	}
	return h
}

func (t *Target) try(ctx context.Context, h *handshake) (transports.Link, error) {
	transport, err := t.transport(h.transport)
	if err != nil {
		return nil, err
	}
	return h.run(ctx, func(ctx context.Context) (transports.Link, error) {
		if t.TLS != nil && h.setupConn.session == nil {
			if err := h.setupConn.dialTLS(ctx, &t.Config, t.Address); err != nil {
				return nil, err
			}
		}
		return transport.Dial(ctx, &h.setup)
	})
}

// failure puts the last attempt first, as the least demanding, and leaves out those that failed alike.
func failure(skipped []transports.Skip) error {
	last := skipped[len(skipped)-1]
	others := ""
	for _, skip := range skipped[:len(skipped)-1] {
		if skip.Cause.Error() != last.Cause.Error() {
			others += fmt.Sprintf("; not %v", skip)
		}
	}
	return fmt.Errorf("%s: %w%s", last.Way(), last.Cause, others)
}
