// Package certs makes throw-away certificates, for tests and benchmarks.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"
)

// An Authority signs certificates. Its key is never stored.
type Authority struct {
	// Pool holds the authority's own certificate.
	Pool *x509.CertPool
	own  tls.Certificate
}

// New returns an authority that nobody trusts yet.
func New() *Authority {
	a := &Authority{Pool: x509.NewCertPool()}
	a.own = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "throw-away authority " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	a.Pool.AddCert(a.own.Leaf)
	return a
}

// Issue returns a certificate for a server or a client with these names or
// addresses. The first is also its common name.
func (a *Authority) Issue(hosts ...string) tls.Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: hosts[0]}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template)
}

// Mutual returns the configurations of a client named "client" and of a server on
// loopback, each of which requires the other's certificate.
func (a *Authority) Mutual() (client, server *tls.Config) {
	return &tls.Config{RootCAs: a.Pool, Certificates: []tls.Certificate{a.Issue("client")}}, &tls.Config{
		ClientCAs: a.Pool, ClientAuth: tls.RequireAndVerifyClientCert,
		Certificates: []tls.Certificate{a.Issue("localhost", "127.0.0.1", "::1")},
	}
}

func (a *Authority) sign(template *x509.Certificate) tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	parent, signer := a.own.Leaf, a.own.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	der := must(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}

// must is for calls that fail only on a malformed name.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
