package rpc

import (
	"crypto/tls"
	"log/slog"
	"time"
)

// Settings are what the options of a server or a client came to, for a package that
// extends one. They are read-only.
type Settings struct {
	TLS *tls.Config
	// MaxMessageSize is 0 unless an option has set it.
	MaxMessageSize, MaxMetadataSize int
	HandshakeTimeout, PeerTimeout   time.Duration

	// Target is a client's, and Addresses has each host:port of it.
	Target    string
	Addresses []string

	// The rest are a server's. Unary and Streams are its interceptors as one, or nil.
	MaxConnections, MaxConcurrentCalls int
	Logger                             *slog.Logger
	Unary                              UnaryInterceptor
	Streams                            StreamServerInterceptor
}

func (c *config) commonSettings() Settings {
	all := c.WithDefaults()
	return Settings{
		TLS: c.TLS, MaxMessageSize: c.Limits.MaxMessage, MaxMetadataSize: all.Limits.MaxMetadata,
		HandshakeTimeout: all.HandshakeTimeout, PeerTimeout: all.PeerTimeout,
	}
}

// Settings describes the server.
func (s *Server) Settings() Settings {
	settings := s.cfg.commonSettings()
	settings.MaxConnections, settings.MaxConcurrentCalls = s.cfg.maxConns, s.cfg.maxCalls
	settings.Logger, settings.Unary, settings.Streams = s.logger(), s.aroundUnary, s.aroundStream
	return settings
}

// Settings describes the connection.
func (c *Conn) Settings() Settings { return c.cfg.settings }

// Settings describes the client.
func (c *Client) Settings() Settings { return c.cfg.settings }

// ServerOptions makes one option of several.
func ServerOptions(opts ...ServerOption) ServerOption {
	return serverOption(func(c *serverConfig) {
		for _, opt := range opts {
			opt.applyServer(c)
		}
	})
}

// DialOptions makes one option of those that choose returns for each client. The settings
// are filled in later, before the client's first call.
func DialOptions(choose func(*Settings) []DialOption) DialOption {
	return dialOption(func(c *dialConfig) {
		for _, opt := range choose(&c.settings) {
			opt.applyDial(c)
		}
	})
}
