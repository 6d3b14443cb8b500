package interop

import (
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
)

// A doorman is a gRPC server's credentials, and bounds its connections: no other
// option sees one before it is served.
type doorman struct {
	credentials.TransportCredentials
	limit int64
	full  error
	open  *atomic.Int64
}

func newDoorman(s bridge.Safeguards) doorman {
	d := doorman{insecure.NewCredentials(), int64(s.MaxConns), s.Full, new(atomic.Int64)}
	if s.TLS != nil {
		d.TransportCredentials = credentials.NewTLS(s.TLS)
	}
	return d
}

func (d doorman) ServerHandshake(socket net.Conn) (net.Conn, credentials.AuthInfo, error) {
	leave := sync.OnceFunc(func() { d.open.Add(-1) })
	if d.open.Add(1) > d.limit {
		leave()
		return nil, nil, d.full
	}
	conn, info, err := d.TransportCredentials.ServerHandshake(socket)
	if err != nil {
		leave()
		return nil, nil, err
	}
	if d.Info().SecurityProtocol == "insecure" {
		info = nil // as on a server that has no credentials
	}
	return countedConn{conn, leave}, info, nil
}

func (d doorman) Clone() credentials.TransportCredentials {
	d.TransportCredentials = d.TransportCredentials.Clone()
	return d
}

type countedConn struct {
	net.Conn
	leave func()
}

// Write leaves on a failure: if its first one fails, gRPC closes only the bare socket.
func (c countedConn) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	if err != nil {
		c.leave()
	}
	return n, err
}

func (c countedConn) Close() error {
	c.leave()
	return c.Conn.Close()
}
