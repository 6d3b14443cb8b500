package otelrpc

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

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
func describe(info transports.Info) []attribute.KeyValue {
	attributes := append(wayAttributes(info.Transport, info.Device), peerAttributes(info)...)
	if info.Controller != "" {
		attributes = append(attributes, keyController.String(info.Controller), keyRecovery.String(info.Recovery))
	}
	return attributes
}

// serverAttributes names the server at a host:port. The conventions name several by
// one string, and no port.
func serverAttributes(addresses ...string) []attribute.KeyValue {
	if len(addresses) == 0 {
		return nil
	}
	host, service, err := net.SplitHostPort(addresses[0])
	if len(addresses) > 1 || err != nil {
		return []attribute.KeyValue{semconv.ServerAddress(strings.Join(addresses, ","))}
	}
	port, _ := strconv.Atoi(service) // it has been parsed or printed as a number
	return []attribute.KeyValue{semconv.ServerAddress(cmp.Or(host, "localhost")), semconv.ServerPort(port)}
}

// localAttributes names a server by the address at which it was reached.
func localAttributes(info transports.Info) []attribute.KeyValue {
	if info.Local == nil {
		return nil
	}
	return serverAttributes(info.Local.String())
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
