package auto

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/transports"
)

// The application protocol that TLS settles on says whether messages are sealed.
const (
	sealedProtocol = "verbatim"
	clearProtocol  = "verbatim-clear"
)

// errTLS is wrapped by every failure that concerns TLS. No other transport would
// fare better, and none is tried.
var errTLS = errors.New("TLS")

var (
	errServerHasNoTLS = fmt.Errorf("%w: %w; give rpc.TLS to both or to neither", errTLS, transports.ErrTLSUnexpected)
	errClientHasNoTLS = fmt.Errorf("%w: %w; give the client rpc.TLS", errTLS, transports.ErrTLSRequired)
)

// named returns config with the host of address as its default ServerName.
func named(config *tls.Config, address string) *tls.Config {
	if config == nil || config.ServerName != "" {
		return config
	}
	host, _, _ := net.SplitHostPort(address) // it has been parsed or dialled
	host, _, _ = strings.Cut(host, "%")
	config = config.Clone()
	config.ServerName = cmp.Or(host, "localhost")
	return config
}

// dialTLS turns the dialling end's setupConn to TLS.
func (l *setupConn) dialTLS(ctx context.Context, cfg *Config, address string) error {
	config := cfg.adapt(named(cfg.TLS, address))
	return l.secure(ctx, tls.Client(&records{Conn: l.socket, setupConn: l}, config))
}

// greet reads the start of the accepting end's setupConn, and turns it to TLS if the
// two ends agree on that.
func (l *setupConn) greet(ctx context.Context, cfg *Config) error {
	start, isTLS, err := l.hear()
	switch {
	case err != nil:
		return err
	case string(start) == relayMark && cfg.Relay != nil: // a chain seals its calls by itself
		return cmp.Or(cfg.Relay(l.socket), ErrRelayed)
	case isTLS && cfg.TLS == nil:
		return errServerHasNoTLS
	case !isTLS && cfg.TLS != nil:
		return errClientHasNoTLS
	case !isTLS:
		l.unread(start)
		return nil
	}
	config := cfg.adapt(cfg.TLS)
	if choose := config.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			if chosen != nil {
				chosen = cfg.adapt(chosen)
			}
			return chosen, err
		}
	}
	return l.secure(ctx, tls.Server(&records{Conn: l.socket, setupConn: l, start: start}, config))
}

// adapt returns a copy of a user's configuration, which may also serve other protocols.
func (c *Config) adapt(user *tls.Config) *tls.Config {
	config := user.Clone()
	// A copy could not read another's tickets, and renegotiation rules out exporting keys.
	config.SessionTicketsDisabled, config.Renegotiation = true, tls.RenegotiateNever
	config.NextProtos = []string{sealedProtocol}
	if c.ClearData {
		config.NextProtos = []string{clearProtocol, sealedProtocol}
	}
	return config
}

func (l *setupConn) secure(ctx context.Context, conn *tls.Conn) error {
	l.to = io.Discard // TLS has its own way to say what went wrong
	if err := conn.HandshakeContext(ctx); err != nil {
		return tlsFailure(err)
	}
	session := conn.ConnectionState()
	if session.NegotiatedProtocol == "" {
		return fmt.Errorf("%w: the peer did not agree to the protocol %q", errTLS, sealedProtocol)
	}
	l.from, l.to, l.session = conn, conn, &session
	return nil
}

// tlsFailure says what to look at after an error of a TLS connection.
func tlsFailure(err error) error {
	var unverified *tls.CertificateVerificationError
	switch {
	case errors.Is(err, errTLS) || errors.Is(err, errNotVerbatim):
		return err
	case errors.As(err, &unverified):
		return fmt.Errorf("%w: %w; check the peer's certificate, and this end's RootCAs, ClientCAs and ServerName", errTLS, err)
	case isAlert(err):
		return fmt.Errorf("%w: %w; check that each end has a certificate which the other accepts", errTLS, err)
	}
	return fmt.Errorf("%w: %w", errTLS, err)
}

// isAlert reports whether the peer ended a TLS session, and said why.
func isAlert(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "remote error"
}

// records is a setupConn's socket as TLS sees it: without the magic, and with no read
// that goes beyond a record.
type records struct {
	net.Conn
	setupConn *setupConn
	// start has been read of the next record's header.
	start []byte
	// header is what TLS has yet to read of the current record's header, and left
	// the size of the rest.
	header []byte
	left   int
}

func (r *records) Write(b []byte) (int, error) {
	if err := r.setupConn.write(r.Conn, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (r *records) Read(b []byte) (n int, err error) {
	if len(r.header) == 0 && r.left == 0 {
		if err := r.readHeader(); err != nil {
			return 0, err
		}
	}
	if len(r.header) > 0 {
		n = copy(b, r.header)
		r.header = r.header[n:]
		return n, nil
	}
	n, err = r.Conn.Read(b[:min(len(b), r.left)])
	r.left -= n
	return n, err
}

func (r *records) readHeader() (err error) {
	if !r.setupConn.heard {
		var isTLS bool
		if r.start, isTLS, err = r.setupConn.hear(); err != nil {
			return err
		} else if !isTLS {
			return errServerHasNoTLS
		}
	}
	const headerSize = 5
	rest, err := readBytes(r.Conn, headerSize-len(r.start))
	if err != nil {
		return err
	}
	r.header, r.start = slices.Concat(r.start, rest), nil
	r.left = int(binary.BigEndian.Uint16(r.header[3:]))
	return nil
}
