package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// dialTimeout is for a target that never answers; set-up has its own limits.
const dialTimeout = 30 * time.Second

// A Connection is what came of dialling.
type Connection struct {
	Target string `json:"target"`
	// Own says that the server was the examination's own.
	Own bool `json:"own_server"`
	// Error says why there was no connection. The fields below are then empty.
	Error string `json:"error,omitempty"`
	// Cause is the error of Dial, if that failed.
	Cause error `json:"-"`

	// Summary has the next six fields in one line.
	Summary    string `json:"summary,omitempty"`
	Transport  string `json:"transport,omitempty"`
	Device     string `json:"device,omitempty"`
	PeerDevice string `json:"peer_device,omitempty"`
	Controller string `json:"cc,omitempty"`
	Recovery   string `json:"recovery,omitempty"`
	MTU        int    `json:"mtu,omitempty"`
	// TrafficClass is that of this end's packets on a device, and ClassOrigin says why.
	TrafficClass uint8  `json:"tclass,omitempty"`
	ClassOrigin  string `json:"tclass_origin,omitempty"`
	// Skipped lists the better ways that did not work.
	Skipped []Skip `json:"skipped,omitempty"`
}

// A Skip is a way to connect, and why it was passed over.
type Skip struct {
	Way   string `json:"way"`
	Cause string `json:"cause"`
}

func connect(ctx context.Context, target string, opts []rpc.DialOption) Connection {
	c := Connection{Target: target, Own: target == ""}
	if c.Own {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			c.Error = fmt.Sprintf("cannot listen on loopback (%v): bring it up with `ip link set lo up`", err)
			return c
		}
		c.Target = "rc://" + listener.Addr().String() // shared memory would say nothing of the devices
		server := rpc.NewServer()
		defer server.Close()
		go func() { _ = server.Serve(listener) }() // Dial shows a failure
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := rpc.Dial(ctx, c.Target, opts...)
	if err != nil {
		c.Error, c.Cause = status.Convert(err).Message(), err
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			c.Error += ": check the address, that the server runs, and that its TCP port is open"
		}
		return c
	}
	defer conn.Close()

	info := conn.Info()
	for _, skip := range info.Skipped {
		c.Skipped = append(c.Skipped, Skip{skip.Way(), skip.Cause.Error()})
	}
	info.Skipped = nil
	c.Summary, c.Transport, c.Device, c.PeerDevice = info.String(), info.Transport, info.Device, info.PeerDevice
	c.Controller, c.Recovery, c.MTU = info.Controller, info.Recovery, info.MTU
	c.TrafficClass, c.ClassOrigin = info.TrafficClass, info.ClassOrigin
	return c
}
