// Package bridge is what package rpc shares with interop and otelrpc, and users do not see.
package bridge

import (
	"context"
	"crypto/tls"
	"net/url"
	"time"

	"google.golang.org/grpc/credentials"
	grpcmem "google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// Core holds package rpc's entry points for those packages, which declare their
// interface. This package cannot, since rpc imports it.
var Core any

// A Message is something to send that verbatim-gen did not generate. It is a
// serde.Message only to travel as one: rpc calls Marshal instead of building it.
type Message struct {
	serde.Message
	// Marshal is called each time that the message is sent. Its result is freed.
	Marshal func() (grpcmem.BufferSlice, error)
	// Refers says that the result may be the caller's memory.
	Refers bool
}

// A Call is a client's call whose replies rpc does not decode.
type Call struct {
	// Prepare runs when a connection has been chosen, and returns the context whose
	// metadata is sent. Its error fails the call.
	Prepare func(context.Context, transports.Info) (context.Context, error)
	// Reserved is metadata to send under keys that are dropped from a context's.
	Reserved metadata.MD
	// Reply is the body of the latest reply.
	Reply []byte
}

// CallOptions are those of rpc's that mean something to gRPC.
type CallOptions struct {
	Header, Trailer *metadata.MD
	WaitForReady    bool
	Into            []byte
}

// Safeguards are the options of a server that an HTTP/2 server of its services keeps.
type Safeguards struct {
	TLS                             *tls.Config
	MaxMetadata, MaxCalls, MaxConns int
	// Full refuses a connection beyond MaxConns.
	Full error
	// These are 0 unless the user has set them.
	MaxMessage       int
	HandshakeTimeout time.Duration
}

// A Host runs a handler for a call that came over HTTP/2. Package rpc's functions
// for handlers find it in the context.
type Host interface {
	SetHeader(metadata.MD) error
	SendHeader(metadata.MD) error
	SetTrailer(metadata.MD) error
	AfterReply(func())
	// Method returns an *rpc.Method.
	Method() any
	Info() transports.Info
}

type hostKey struct{}

// WithHost returns the context of a handler that h runs.
func WithHost(ctx context.Context, h Host) context.Context {
	return context.WithValue(ctx, hostKey{}, h)
}

// HostOf returns the host of a handler's context, or nil.
func HostOf(ctx context.Context) Host {
	h, _ := ctx.Value(hostKey{}).(Host)
	return h
}

// PeerOf describes the other end of a connection as gRPC would.
func PeerOf(info transports.Info) *peer.Peer {
	p := &peer.Peer{Addr: info.Peer, LocalAddr: info.Local}
	if info.TLS == nil {
		return p
	}
	auth := credentials.TLSInfo{State: *info.TLS}
	if auth.SecurityLevel = credentials.NoSecurity; info.Sealed {
		auth.SecurityLevel = credentials.PrivacyAndIntegrity
	}
	// A certificate with a SPIFFE ID has no other URI.
	if chain := info.TLS.PeerCertificates; len(chain) > 0 && len(chain[0].URIs) == 1 {
		if id := chain[0].URIs[0]; isSPIFFE(id) {
			auth.SPIFFEID = id
		}
	}
	p.AuthInfo = auth
	return p
}

// isSPIFFE has the limits of the SPIFFE ID standard, as gRPC applies them.
func isSPIFFE(id *url.URL) bool {
	return id.Scheme == "spiffe" && id.User.Username() == "" && id.Host != "" && id.Path != "" && len(id.Host) <= 255 && len(id.String()) <= 2048
}
