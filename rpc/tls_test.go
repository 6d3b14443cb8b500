package rpc_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/tcp"
)

// renamedTCP stands for a third party's transport.
type renamedTCP struct{ tcp.Transport }

func (renamedTCP) Name() string { return "theirs" }

func TestTLSCarriesEveryKindOfCall(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	serverTLS.NextProtos = []string{"h2"} // as a configuration that gRPC shares has
	chooser := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return serverTLS, nil }}
	over(t, []string{"rc", "ud", "tcp", "theirs"}, func(t *testing.T, transport string) {
		theirs := rpc.Transports(renamedTCP{})
		srv := serve(t, notes{}, rpc.TLS(chooser), rpc.BorrowRequests(), theirs)
		conn := srv.Dial(transport, rpc.TLS(clientTLS), theirs)
		if info := conn.Info(); !info.Sealed || info.TLS == nil || info.TLS.PeerCertificates[0].Subject.CommonName != "localhost" {
			t.Fatalf("the connection is %v", info)
		}
		for i, size := range sizes {
			roundTrip(t, newClient(conn), uint64(i), size)
		}
		for name, call := range kinds {
			if err := call(bounded(t), newClient(conn), &note{Id: 1}); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
	if clientTLS.ServerName != "" || len(serverTLS.NextProtos) != 1 || serverTLS.NextProtos[0] != "h2" {
		t.Error("a user's configuration was changed")
	}
}

// A Client dials the addresses that a name has, and must still check the name.
func TestTLSChecksTheNameThatWasResolved(t *testing.T) {
	authority := certs.New()
	srv := serve(t, notes{}, rpc.TLS(&tls.Config{Certificates: []tls.Certificate{authority.Issue("store.example")}}))
	target := must(auto.ParseTarget("tcp://store.example:7000", auto.Config{TLS: &tls.Config{RootCAs: authority.Pool}}))
	target.Address = srv.Addr()
	conn, _, err := auto.Dial(bounded(t), target)
	check(t, err)
	check(t, conn.Close())
}

func TestTLS12(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	clientTLS.MaxVersion, clientTLS.Renegotiation = tls.VersionTLS12, tls.RenegotiateFreelyAsClient
	clientTLS.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384}
	roundTrip(t, dial(serve(t, notes{}, rpc.TLS(serverTLS)), "tcp", rpc.TLS(clientTLS)), 1, 10000)
}

func TestTLSMismatchesAreRefused(t *testing.T) {
	authority, stranger := certs.New(), certs.New()
	clientTLS, serverTLS := authority.Mutual()
	client := func(change func(*tls.Config)) *tls.Config {
		c := clientTLS.Clone()
		change(c)
		return c
	}
	forged := stranger.Issue("client")
	for _, c := range []struct {
		want           string
		client, server *tls.Config
	}{
		{"the client does not use it", nil, serverTLS},
		{"the server does not", clientTLS, nil},
		{"unknown authority", client(func(c *tls.Config) { c.RootCAs = stranger.Pool }), serverTLS},
		{"not elsewhere", client(func(c *tls.Config) { c.ServerName = "elsewhere" }), serverTLS},
		{"127.0.0.1", clientTLS, &tls.Config{Certificates: []tls.Certificate{authority.Issue("localhost")}}},
		{"certificate required", client(func(c *tls.Config) { c.Certificates = nil }), serverTLS},
		{"unknown certificate authority", client(func(c *tls.Config) {
			c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &forged, nil }
		}), serverTLS},
		{"each end has a certificate", clientTLS, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, nil }}},
	} {
		t.Run(c.want, func(t *testing.T) {
			var serverOpts []rpc.ServerOption
			var opts []rpc.DialOption
			if c.server != nil {
				serverOpts = append(serverOpts, rpc.TLS(c.server))
			}
			if c.client != nil {
				opts = append(opts, rpc.TLS(c.client))
			}
			srv := serve(t, notes{}, serverOpts...)
			for _, transport := range []string{"auto", "rc", "ud", "tcp"} {
				_, err := rpc.Dial(bounded(t), srv.Target(transport), opts...)
				wantCode(t, err, codes.Unavailable, c.want)
				if err != nil && strings.Count(err.Error(), "TLS:") != 1 {
					t.Errorf("%s tried more than once, or did not blame TLS: %v", transport, err)
				}
				if c.want == "unknown authority" && !errors.As(err, new(x509.UnknownAuthorityError)) {
					t.Errorf("%v hides its cause", err)
				}
			}
			if n := srv.Counts(); n.Sent+n.Received > 0 {
				t.Errorf("a refused client reached the data path: %+v", n)
			}
		})
	}
}

func TestDataIsClearOnlyIfBothEndsSaySo(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	options := func(c *tls.Config, unsealed bool) (rpc.Option, rpc.Option) {
		if unsealed {
			return rpc.TLS(c), rpc.ClearData()
		}
		return rpc.TLS(c), rpc.Transports()
	}
	for i := range 4 {
		a, b := options(serverTLS, i&1 != 0)
		c, d := options(clientTLS, i&2 != 0)
		conn := serve(t, notes{}, a, b).Dial(allTransports[i%3], c, d)
		if info := conn.Info(); info.TLS == nil || info.Sealed != (i != 3) {
			t.Errorf("case %d gave %v", i, info)
		}
		roundTrip(t, newClient(conn), 1, 100*kib)
	}
	_, err := rpc.Dial(t.Context(), "127.0.0.1:0", rpc.ClearData())
	wantCode(t, err, codes.InvalidArgument, "only beside TLS")
}

func TestTLSKeepsTheUsersLimits(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	conn := serve(t, notes{}, rpc.TLS(serverTLS), rpc.MaxMessageSize(10000)).
		Dial("rc", rpc.TLS(clientTLS), rpc.MaxMessageSize(1<<30))
	roundTrip(t, newClient(conn), 1, 9900)
	_, err := newClient(conn).Unary(bounded(t), &note{Data: make([]byte, 10000)})
	wantCode(t, err, codes.ResourceExhausted, "limit of 10000")
}

func TestHandshakeTimeout(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	limit := rpc.HandshakeTimeout(20 * time.Millisecond)

	stalled := must(net.Dial("tcp", serve(t, notes{}, rpc.TLS(serverTLS), limit).Addr()))
	defer stalled.Close()
	check(t, stalled.SetDeadline(time.Now().Add(15*time.Second))) // less than the default
	_, _ = stalled.Write([]byte("VERBATIM\x16\x03\x01\x01\x00"))  // it may have hung up already
	var timeout net.Error
	if _, err := io.ReadAll(stalled); errors.As(err, &timeout) && timeout.Timeout() {
		t.Error("the server kept a client that stalled within TLS")
	}

	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	_, err := rpc.Dial(bounded(t), silent.Addr().String(), rpc.TLS(clientTLS), limit)
	wantCode(t, err, codes.Unavailable, "set-up in 20ms")
}
