package otelrpc

import (
	"net"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	keySide       = attribute.Key("verbatim.side")
	keyTransport  = attribute.Key("verbatim.transport")
	keyDevice     = attribute.Key("verbatim.device")
	keyController = attribute.Key("verbatim.cc")
	keyRecovery   = attribute.Key("verbatim.recovery")
)

// describe returns what a span says of its connection.
func describe(info transports.Info, kind trace.SpanKind) []attribute.KeyValue {
	attributes := append(wayAttributes(info.Transport, info.Device), peerAttributes(info)...)
	if info.Controller != "" {
		attributes = append(attributes, keyController.String(info.Controller), keyRecovery.String(info.Recovery))
	}
	server := info.Peer
	if kind == trace.SpanKindServer {
		server = info.Local
	}
	if addr, ok := server.(*net.TCPAddr); ok {
		attributes = append(attributes, semconv.ServerAddress(addr.IP.String()), semconv.ServerPort(addr.Port))
	}
	return attributes
}

func wayAttributes(transport, device string) []attribute.KeyValue {
	if device == "" {
		return []attribute.KeyValue{keyTransport.String(transport)}
	}
	return []attribute.KeyValue{keyTransport.String(transport), keyDevice.String(device)}
}

// peerAttributes returns the peer's address and port, or nothing.
func peerAttributes(info transports.Info) []attribute.KeyValue {
	addr, ok := info.Peer.(*net.TCPAddr)
	if !ok {
		return nil
	}
	return []attribute.KeyValue{semconv.NetworkPeerAddress(addr.IP.String()), semconv.NetworkPeerPort(addr.Port)}
}
