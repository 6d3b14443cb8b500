package rpc

import (
	"context"
	"fmt"

	"google.golang.org/grpc/metadata"
)

// Taking a named group over fences its writer, so a server must be able to refuse that as it would
// a call. A writer therefore starts each connection with an ordinary call, whose request is the
// name. It passes through the interceptors of both ends.
var claimMethod = &Method{Name: "/verbatim.Group/Claim"}

// claim asks a member's server to let this connection write to the group's name, if it has one.
func (g *Group) claim(ctx context.Context, conn *Conn) error {
	name := g.cfg.policy.Name
	if name == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, g.cfg.WithDefaults().HandshakeTimeout)
	defer cancel()
	if _, err := Invoke(metadata.NewOutgoingContext(ctx, g.metadata), conn, claimMethod, stringCodec{}, name); err != nil {
		return fmt.Errorf("claim the name %q: %w", name, err)
	}
	return nil
}

// claimService is on every server.
func claimService() Service {
	return Service{Name: "verbatim.Group", Handlers: []Handler{NewHandler(Route{Method: claimMethod, Codec: stringCodec{}, Unary: grantClaim})}}
}

func grantClaim(ctx context.Context, req any) (any, error) {
	name, err := unbox[string](req, nil)
	if conn := callOf(ctx).conn; conn != nil && err == nil { // a hosted connection carries no group
		conn.claimed.Store(name)
	}
	return "", err
}

// A stringCodec's messages are strings.
type stringCodec struct{}

func (stringCodec) Copies() bool                  { return true }
func (stringCodec) Decode(in *Input) (any, error) { return string(in.Bytes()), nil }

func (stringCodec) Encode(out Output, msg any) error {
	text, err := unbox[string](msg, nil)
	out.Refer([]byte(text))
	return err
}
