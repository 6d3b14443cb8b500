//go:build linux

package soak

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// retryAfter is the pause between attempts that a fault may foil.
const retryAfter = 20 * time.Millisecond

var transportNames = []string{"rc", "ud", "tcp", "shm"}

// A route says how to connect.
type route struct {
	transport string
	frontend  frontend
	// tuning is more of a target's options.
	tuning string
}

// twoDevices is a tuning for a Conn on rc.
const twoDevices = "&also=127.0.0.1"

func (r route) carrier() string {
	if r.frontend == sealed {
		return r.transport + "+tls"
	}
	return r.transport
}

func randomRoute(r *rand.Rand) route {
	return route{pick(r, transportNames...), frontend(r.IntN(int(frontends))), pick(r,
		"", "", "", "&recovery=gbn", "&recovery=irn", "&recovery=dcp", "&cc=timely", "&cc=dctcp", "&cc=dcqcn", "&cc=pcrp")}
}

func (w *world) target(r route, servers ...int) string {
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, w.Servers[server][r.frontend])
	}
	return r.to(strings.Join(addresses, ","))
}

func (r route) to(address string) string {
	target := r.transport + "://" + address
	if r.transport == "rc" || r.transport == "ud" {
		target += "?device=soft" + r.tuning
	}
	return target
}

func (w *world) dialOptions(r route) []rpc.DialOption {
	if r.frontend == sealed {
		return []rpc.DialOption{rpc.TLS(w.tls)}
	}
	return nil
}

// A reach says which servers a link leads to.
type reach int

const (
	lastingOnly reach = iota
	mortalOnly
	everyServer
)

// A link is a Conn or a Client.
type link struct {
	route
	target string
	caller interface {
		rpc.Caller
		io.Closer
	}
	reach      reach
	reconnects bool
	// Outages that were over before it was made explain none of its errors.
	killsBefore, shutdownsBefore int64
	answered, closing            atomic.Bool
}

func (w *world) newLink(r route, to ...int) *link {
	l := &link{route: r, target: w.target(r, to...), killsBefore: w.board.kills.ended.Load(), shutdownsBefore: w.board.shutdowns.ended.Load()}
	if len(to) == servers {
		l.reach = everyServer
	} else if to[0] == mortalServer {
		l.reach = mortalOnly
	}
	return l
}

// dial returns a Conn, as soon as the server is there.
func (w *world) dial(r route, server int) *link {
	defer w.demand("Dial", r, server)()
	for ; ; time.Sleep(retryAfter) {
		l := w.newLink(r, server)
		conn, err := rpc.Dial(context.Background(), l.target, w.dialOptions(r)...)
		if err == nil {
			w.board.count("connections dialled")
			l.caller = conn
			return l
		}
		outages := w.board.kills.since(l.killsBefore) + w.board.shutdowns.since(l.shutdownsBefore)
		if server != mortalServer || outages == 0 || status.Code(err) != codes.Unavailable {
			failf("dial %s: no fault explains %v", l.target, err)
		}
		w.board.count("dials that met an outage")
	}
}

// newClient returns a Client of one server, or of all.
func (w *world) newClient(r route, to ...int) *link {
	l := w.newLink(r, to...)
	l.caller, l.reconnects = must(rpc.NewClient(l.target, w.dialOptions(r)...)), true
	return l
}

func (l *link) close() {
	l.closing.Store(true)
	check(l.caller.Close())
}

func (l *link) event() event {
	if l.reconnects {
		return "calls on a Client"
	}
	return "calls on a Conn"
}

func (l *link) String() string {
	return fmt.Sprintf("a %T of %s, frontend %d", l.caller, l.target, l.frontend)
}
