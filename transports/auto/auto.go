// Package auto makes links for package rpc: it parses targets, runs the handshake, and
// chooses a transport and a device.
//
// Every connection starts on the server's one TCP port. Without a choice by the
// user, it is carried by the first of these that proves to work: shared memory,
// rc on a pair of RDMA devices, TCP. An explicit choice never falls back.
package auto

import (
	"cmp"
	"crypto/tls"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/registry"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/rc"
	"github.com/verbatim-rpc/verbatim/transports/shm"
	"github.com/verbatim-rpc/verbatim/transports/tcp"
	"github.com/verbatim-rpc/verbatim/transports/ud"
)

// Scheme is the scheme of a target that leaves the choice open.
const Scheme = "auto"

// Config holds the choices of one end.
type Config struct {
	transports.Options
	// Limits are told to the peer. Zero fields are defaults.
	Limits transports.Limits
	// Transports are used in place of the registered ones of the same names.
	Transports []transports.Transport

	// TLS, if set, authenticates the ends, and has every message sealed. The other
	// end must have it too. A dialling end's ServerName defaults to the target's host.
	TLS *tls.Config
	// ClearData leaves messages unsealed, if the other end has it too.
	ClearData bool
	// HandshakeTimeout bounds one attempt at set-up, whatever the context allows:
	// 20 s by default.
	HandshakeTimeout time.Duration
	// Refusal, if set, is what Accept tells the peer in place of making a link.
	Refusal error
	// Relay, if set, is offered the sockets on which a group's chain arrives. Unless it fails it
	// owns the socket, and Accept returns ErrRelayed.
	Relay func(net.Conn) error
}

// The defaults of a Config.
const (
	defaultHandshakeTimeout = 20 * time.Second
	defaultMaxMessage       = 256 << 20
	defaultMaxMetadata      = 64 << 10
)

// WithDefaults returns c with its zero fields filled in.
func (c Config) WithDefaults() Config {
	c.HandshakeTimeout, c.PeerTimeout = cmp.Or(c.HandshakeTimeout, defaultHandshakeTimeout), cmp.Or(c.PeerTimeout, tcpinfo.DefaultTimeout)
	c.Limits.MaxMessage, c.Limits.MaxMetadata = cmp.Or(c.Limits.MaxMessage, defaultMaxMessage), cmp.Or(c.Limits.MaxMetadata, defaultMaxMetadata)
	return c
}

var registered = registry.Registry[transports.Transport]{Kind: "transport"}

func init() {
	Register(shm.Transport{})
	Register(rc.Transport{})
	Register(ud.Transport{})
	Register(tcp.Transport{})
}

// Register makes a transport available under its name, as a target's scheme and
// to servers. It panics if the name is taken.
func Register(t transports.Transport) { registered.Add(t.Name(), t) }

func (c *Config) transport(name string) (transports.Transport, error) {
	for _, t := range c.Transports {
		if t.Name() == name {
			return t, nil
		}
	}
	return registered.Lookup(name)
}
