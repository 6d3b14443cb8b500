package bench

import (
	"crypto/tls"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/verbatim-rpc/verbatim/internal/certs"
)

func serverTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{certs.New().Issue("bench")}}
}

// clientTLS takes any certificate, so that the server may be on another machine.
// The calls hold only noise, and set-up is not measured.
func clientTLS() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }

func grpcCredentials(cfg Config, config func() *tls.Config) credentials.TransportCredentials {
	if cfg.TLS {
		return credentials.NewTLS(config())
	}
	return insecure.NewCredentials()
}
