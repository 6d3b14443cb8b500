// Package doctor examines what Verbatim needs of a machine, and says how to fix
// what falls short.
package doctor

import (
	"context"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// A Report is the result of one examination.
type Report struct {
	Ports []ibverbs.PortInfo `json:"ports"`
	// NoPorts says why there are none.
	NoPorts string `json:"no_ports,omitempty"`
	// Memlock is the limit on locked memory in bytes, or nil if there is none.
	Memlock    *int64     `json:"memlock"`
	UDP        UDP        `json:"udp"`
	Connection Connection `json:"connection"`
	// Problems each name a cause and its fix.
	Problems []string `json:"problems"`
}

// Examine describes this machine and connects to target, or if that is empty to
// a server of its own on loopback.
func Examine(ctx context.Context, target string, opts ...rpc.DialOption) *Report {
	r := &Report{Ports: []ibverbs.PortInfo{}, UDP: examineUDP()}
	if ports, err := ibverbs.List(); err != nil {
		r.NoPorts = err.Error()
	} else {
		r.Ports = append(r.Ports, ports...)
	}
	if limit, unlimited := ibverbs.MemlockLimit(); !unlimited {
		r.Memlock = &limit
	}
	r.Connection = connect(ctx, target, opts)
	r.Problems = r.diagnose()
	return r
}

// Works reports whether a connection was made in any way.
func (r *Report) Works() bool { return r.Connection.Error == "" }
