package rpc

import (
	"math"
	"net"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
)

func infoLike(c *config) transports.Info {
	return transports.Info{Local: &net.TCPAddr{}, Peer: &net.TCPAddr{}, PeerLimits: c.limits}
}

// ConnOver returns a client's end of a link that a test provides, without any set-up.
func ConnOver(link transports.Link, opts ...DialOption) *Conn {
	cfg := configureDial("", opts)
	conn := &Conn{peer: cfg.limits, cfg: cfg}
	conn.core, _ = core.New(link, core.Config{ // only keys can fail
		Info: infoLike(&cfg.config), Limits: cfg.limits, Account: cfg.account, Done: func() { conn.link.End() },
	})
	conn.link = observe.NewLink(conn.core)
	conn.core.Start()
	return conn
}

// ServeLink is ConnOver for a server's end.
func ServeLink(s *Server, link transports.Link) error { return s.adopt(link, infoLike(&s.cfg.config)) }

// IgnoreLimits has a client send messages of any size.
func IgnoreLimits(c *Conn) *Conn {
	c.peer.MaxMessage = math.MaxInt32
	return c
}

// ServerQuota and ClientQuota count what MaxMemory bounds.
func ServerQuota(s *Server) *quota.Quota { return s.cfg.account.Quota }
func ClientQuota(c *Conn) *quota.Quota   { return c.cfg.account.Quota }
