package auto

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/group"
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
	ways := []way{{name, transports.AnyHardware}, {name, softroce.Name}}
	// TCP could not honour a choice of controller or recovery. A traffic class
	// or service level only says what to use if there is a fabric.
	if t.Transport == Scheme && t.Controller == "" && t.Recovery == "" {
		ways = append(ways, way{"tcp", ""})
	}
	return ways
}

// Dial connects in the best way that the target allows. The connection's Info
// says which that is, and why no better one worked.
func Dial(ctx context.Context, t Target) (transports.Conn, error) {
	if err := t.conflict(); err != nil {
		return nil, err
	}
	var skipped []transports.Skip
	var l *line
	ways := t.ways()
	for i, w := range ways {
		last := i == len(ways)-1
		cause := deadPaths.recall(t.Address, w)
		if cause == nil || last {
			if l == nil {
				socket, err := new(net.Dialer).DialContext(ctx, "tcp", t.Address)
				if err != nil {
					return nil, err
				}
				tcpinfo.WatchPeer(socket)
				l = newLine(socket)
			}
			conn, used, err := t.try(ctx, l, w, last)
			if err == nil {
				return chosen{conn, skipped}, nil
			}
			hopeless := ctx.Err() != nil || errors.Is(err, errNotVerbatim) || errors.Is(err, errSlowSetup) || errors.Is(err, errTLS)
			if used || last || hopeless {
				_ = l.socket.Close()
				l = nil
			}
			if hopeless {
				return nil, err
			}
			if cause = err; errors.Is(err, transports.ErrDeadPath) {
				deadPaths.remember(t.Address, w, err)
			}
		}
		skipped = append(skipped, transports.Skip{Transport: w.transport, Device: w.device, Cause: cause})
	}
	return nil, failure(skipped)
}

// try makes one attempt. If that fails before an envelope is sent, the line is not
// used and serves for the next.
func (t *Target) try(ctx context.Context, l *line, w way, last bool) (conn transports.Conn, used bool, err error) {
	transport, err := t.transport(w.transport)
	if err != nil {
		return nil, false, err
	}
	cfg := t.Config
	cfg.Device = w.device
	h := newHandshake(l, cfg, false)
	h.transport, h.setup.Insist, h.setup.ProbeTimeout = w.transport, t.Device != "", probeTimeout
	h.group = group.DialsLine(ctx)
	if last {
		h.setup.ProbeTimeout = lastProbeTimeout
	}
	conn, err = h.run(ctx, func(ctx context.Context) (transports.Conn, error) {
		if cfg.TLS != nil && l.session == nil {
			if err := l.dialTLS(ctx, &cfg, t.Address); err != nil {
				return nil, err
			}
		}
		h.setup.Options.Limits = h.carried(h.limits)
		return transport.Dial(ctx, &h.setup)
	})
	return conn, h.sent, err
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

// chosen adds to a connection's Info the ways that were passed over.
type chosen struct {
	transports.Conn
	skipped []transports.Skip
}

func (c chosen) Info() transports.Info {
	info := c.Conn.Info()
	info.Skipped = c.skipped
	return info
}
