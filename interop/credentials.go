package interop

import (
	"cmp"
	"context"
	"maps"
	"net"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
	"github.com/verbatim-rpc/verbatim/transports"
)

var _, insecureInfo, _ = insecure.NewCredentials().ClientHandshake(context.Background(), "", nil) // it does nothing

// serverOf describes a server as a gRPC client would, which always has an AuthInfo.
func serverOf(info transports.Info) *peer.Peer {
	server := grpcmeta.Peer(info.Peer, info.Local, info.TLS, info.Sealed)
	if server.AuthInfo == nil {
		server.AuthInfo = insecureInfo
	}
	return server
}

// checkAuthority lets a call name only an authority that the server's certificate, if any, has.
func checkAuthority(server *peer.Peer, authority string) error {
	auth, ok := server.AuthInfo.(credentials.TLSInfo)
	if !ok {
		return nil
	}
	if err := auth.ValidateAuthority(authority); err != nil {
		return status.Errorf(codes.Unavailable, "the server is not the authority %q of grpc.CallAuthority: %v", authority, err)
	}
	return nil
}

// askAllCredentials returns the connection's credentials, and then the call's. They go before the
// outgoing metadata. Servers commonly believe the first value of a key.
func (c *clientCall) askAllCredentials(ctx context.Context, info transports.Info, server *peer.Peer) (metadata.MD, error) {
	settings, serverName := c.conn.caller.Settings(), ""
	if settings.TLS != nil {
		serverName = settings.TLS.ServerName
	}
	authority := cmp.Or(c.authority, serverName, authorityOf(settings.Target, info))
	service, _ := splitMethod(c.method.Name)
	audience := "https://" + strings.TrimSuffix(authority, ":443") + "/" + service
	request := credentials.NewContextWithRequestInfo(ctx, credentials.RequestInfo{Method: c.method.Name, AuthInfo: server.AuthInfo})

	shared := metadata.MD{}
	for _, creds := range c.conn.credentials {
		md, err := askCredentials(request, creds, audience, info.Sealed, codes.Unauthenticated)
		if err != nil {
			return nil, err
		}
		maps.Copy(shared, md)
	}
	own, err := askCredentials(request, c.credentials, audience, info.Sealed, codes.Internal)
	if err != nil {
		return nil, err
	}
	return metadata.Join(shared, own), nil
}

// askCredentials gives the code failed to an error that is not a status.
func askCredentials(ctx context.Context, creds credentials.PerRPCCredentials, audience string, sealed bool, failed codes.Code) (metadata.MD, error) {
	if creds == nil {
		return nil, nil
	}
	if creds.RequireTransportSecurity() && !sealed {
		return nil, status.Error(codes.Unauthenticated, "the call's credentials require transport security; use rpc.TLS at both ends, without rpc.ClearData")
	}
	pairs, err := creds.GetRequestMetadata(ctx, audience)
	if err == nil {
		return grpcmeta.Outgoing(metadata.New(pairs))
	}
	if s, isStatus := status.FromError(err); isStatus {
		switch s.Code() {
		case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.DataLoss:
			failed = codes.Internal // gRFC A54: the caller would take it for the server's answer
		default:
			return nil, err
		}
	}
	return nil, status.Errorf(failed, "get the call's credentials: %v", err)
}

// authorityOf names a server as its target does. Of several hosts, it names the one that
// has the call.
func authorityOf(target string, info transports.Info) string {
	if _, rest, ok := strings.Cut(target, "://"); ok {
		target = rest
	}
	target, _, _ = strings.Cut(target, "?")
	if !strings.Contains(target, ",") {
		return strings.TrimSuffix(target, "/")
	}
	if _, port, err := net.SplitHostPort(info.Peer.String()); err == nil && info.TLS != nil && info.TLS.ServerName != "" {
		return net.JoinHostPort(info.TLS.ServerName, port)
	}
	return info.Peer.String()
}
