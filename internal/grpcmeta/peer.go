package grpcmeta

import (
	"crypto/tls"
	"net"
	"net/url"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// Peer describes the other end of a connection as gRPC would. The session may be nil.
func Peer(remote, local net.Addr, session *tls.ConnectionState, sealed bool) *peer.Peer {
	p := &peer.Peer{Addr: remote, LocalAddr: local}
	if session == nil {
		return p
	}
	auth := credentials.TLSInfo{State: *session}
	auth.SecurityLevel = credentials.NoSecurity
	if sealed {
		auth.SecurityLevel = credentials.PrivacyAndIntegrity
	}
	// A certificate with a SPIFFE ID has no other URI.
	if chain := session.PeerCertificates; len(chain) > 0 && len(chain[0].URIs) == 1 && isSPIFFE(chain[0].URIs[0]) {
		auth.SPIFFEID = chain[0].URIs[0]
	}
	p.AuthInfo = auth
	return p
}

// isSPIFFE has the limits of the SPIFFE ID standard, as gRPC applies them.
func isSPIFFE(id *url.URL) bool {
	return id.Scheme == "spiffe" && id.User.Username() == "" && id.Host != "" && id.Path != "" && len(id.Host) <= 255 && len(id.String()) <= 2048
}
