package debug

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

const (
	// pingPatience is how long a peer may be silent before the page says so.
	pingPatience = time.Second

	// A snapshot shows so many connections, so many with curves, and so many calls in each stage.
	maxConnections, maxCurves, maxCalls = 500, 12, 100
)

// A probed is a connection, and how its peer answered a ping.
type probed struct {
	conn *core.Conn
	snapshot.Connection
	curves func() []snapshot.Curve
}

// take takes a snapshot of this process.
func take(ctx context.Context) *snapshot.Process {
	host, _ := os.Hostname() // the name only helps a reader
	p := &snapshot.Process{Format: snapshot.Format, Name: fmt.Sprintf("%s[%d] on %s", filepath.Base(os.Args[0]), os.Getpid(), host)}
	conns, seen := probe(ctx), make(map[*quota.Quota]bool)
	p.Time = time.Now()
	for _, c := range conns {
		ping, silent := c.Ping, c.Silent
		var calls []snapshot.Call
		c.Connection, calls, c.curves = c.conn.Describe()
		c.Ping, c.Silent, p.Calls = ping, silent, append(p.Calls, calls...)
	}
	slices.SortFunc(conns, func(a, b *probed) int {
		return cmp.Or(cmp.Compare(b.Silent, a.Silent), cmp.Compare(b.Calls, a.Calls), cmp.Compare(b.Sent, a.Sent), cmp.Compare(a.Client, b.Client))
	})
	for i, c := range conns {
		if i < maxCurves {
			c.Curves = c.curves()
		}
		if i < maxConnections {
			p.Connections = append(p.Connections, c.Connection)
		}
		if q := c.conn.Quota(); !seen[q] && (i < maxConnections || c.Side == snapshot.ServerSide) {
			seen[q] = true
			usage := q.Usage()
			usage.Ends = c.Ends
			p.Quotas = append(p.Quotas, usage)
		}
	}
	p.MoreConnections = len(conns) - len(p.Connections)
	for _, add := range observe.Sources.All() {
		(*add)(p)
	}
	keepLongest(p)
	p.Slowest, p.Methods = observe.Recent()
	return p
}

// probe pings the peers, and returns once each has answered or has had its time.
func probe(ctx context.Context) (all []*probed) {
	var pings sync.WaitGroup
	for _, conn := range core.Conns.All() {
		c := &probed{conn: conn}
		all = append(all, c)
		conn.Watch()
		began := time.Now()
		pong, heard := conn.Probe()
		if pong == nil {
			continue
		}
		pings.Go(func() {
			select {
			case <-pong:
				c.Ping = time.Since(began)
			case <-time.After(pingPatience):
				if !heard() {
					c.Silent = pingPatience
				}
			case <-conn.Ended():
			case <-ctx.Done():
			}
		})
	}
	pings.Wait()
	return all
}

// keepLongest keeps the calls that have waited longest in each stage, so that a crowd in one hides no other.
func keepLongest(p *snapshot.Process) {
	slices.SortFunc(p.Calls, func(a, b snapshot.Call) int { return cmp.Compare(b.Wait.For, a.Wait.For) })
	type kind struct {
		stage  snapshot.Stage
		stream bool
	}
	all, shown := len(p.Calls), make(map[kind]int)
	p.Calls = slices.DeleteFunc(p.Calls, func(c snapshot.Call) bool {
		shown[kind{c.Wait.Stage, c.Stream}]++
		return shown[kind{c.Wait.Stage, c.Stream}] > maxCalls
	})
	p.MoreCalls = all - len(p.Calls)
}
