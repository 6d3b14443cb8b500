package rpc

import (
	"crypto/tls"
	"time"
)

// TLS authenticates the two ends of each connection with a TLS handshake, and seals
// every message with AES-GCM under keys from that session, on any transport. Both
// ends need the option: a mismatch is an error, and nothing falls back.
//
// A server's configuration needs a certificate, or Serve fails, and ClientAuth if
// TLS is to be mutual. A client's ServerName defaults to the target's host, and nil
// trusts the system's roots. The configuration is copied. Its callbacks, such as
// GetCertificate, run for each new connection. NextProtos, session tickets and
// renegotiation are not used.
func TLS(c *tls.Config) Option {
	c = c.Clone()
	if c == nil {
		c = new(tls.Config)
	}
	return option(func(cfg *config) { cfg.TLS = c })
}

// ClearData leaves the messages of a [TLS] connection unsealed, if the other end has
// the option too. The ends are still authenticated at set-up, but whoever is on the
// path can read, change and forge calls. It is for a fabric that is trusted or
// encrypts by itself. Info.Sealed says what a connection does.
func ClearData() Option { return option(func(c *config) { c.ClearData = true }) }

// HandshakeTimeout bounds one attempt to set a connection up, TLS included: 20 s by
// default. A server drops a client that takes longer.
func HandshakeTimeout(d time.Duration) Option {
	return option(func(c *config) { c.HandshakeTimeout = d })
}
