package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports"
)

// clientTLSFlags say how to secure a connection to someone's server.
type clientTLSFlags struct {
	on                        bool
	ca, cert, key, serverName string
}

func (f *clientTLSFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.on, "tls", false, "use TLS; each of the other TLS flags implies it")
	flags.StringVar(&f.ca, "tls-ca", "", "trust the PEM certificates in `FILE` instead of the system's")
	flags.StringVar(&f.cert, "tls-cert", "", "present the PEM certificate in `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "the `FILE` with that certificate's key")
	flags.StringVar(&f.serverName, "tls-server-name", "", "expect this `NAME` in the server's certificate (default: the target's host)")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
}

func (f *clientTLSFlags) options() ([]rpc.DialOption, error) {
	config, err := f.config()
	if config == nil {
		return nil, err
	}
	return []rpc.DialOption{rpc.TLS(config)}, nil
}

// config is nil if no flag is set.
func (f *clientTLSFlags) config() (*tls.Config, error) {
	if *f == (clientTLSFlags{}) {
		return nil, nil
	}
	config := &tls.Config{ServerName: f.serverName}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %s has no PEM certificate", f.ca)
		}
	}
	if f.cert != "" {
		cert, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}

// tlsHint translates an error's advice for programs into flags, if it has any.
func tlsHint(failure error) (hint string, ok bool) {
	return "in this command, rpc.TLS is --tls and the flags that start with it",
		errors.Is(failure, transports.ErrTLSRequired) || errors.Is(failure, transports.ErrTLSUnexpected)
}
