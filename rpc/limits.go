package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	defaultMaxConns      = 16384
	defaultMaxHandshakes = 256
	defaultMaxCalls      = 16384
	defaultMaxMemory     = 1 << 30
	defaultMaxMetadata   = 64 << 10

	// handshakePatience is how long a handshake is safe from eviction.
	handshakePatience = 2 * time.Second
	// pairCost is what a pair of metadata counts beyond its bytes, as in HTTP/2.
	pairCost = 32
	// streamCost is about what a stream's goroutine and state take.
	streamCost = 8 << 10
	// A connection's first ownCalls are admitted whatever others hold.
	ownCalls = 8
	// leastCallMemory has room for one connection's streams, however low MaxMemory is.
	leastCallMemory = 2 * defaultMaxCalls * streamCost
)

// MaxConnections bounds the connections of a server, 16,384 by default. Further
// ones are refused, and told why.
func MaxConnections(n int) ServerOption {
	return serverOption(func(c *serverConfig) { c.maxConns = n })
}

// MaxHandshakes bounds the connections that a server sets up at once, 256 by
// default. Further ones wait, and take the place of any that has had 2 s, or as
// little as 250 ms while a crowd of them stalls.
func MaxHandshakes(n int) ServerOption {
	return serverOption(func(c *serverConfig) { c.maxHandshakes = n })
}

// MaxConcurrentCalls bounds the calls that one connection has running, 16,384 by
// default. Further ones fail with ResourceExhausted.
func MaxConcurrentCalls(n int) ServerOption {
	return serverOption(func(c *serverConfig) { c.maxCalls = n })
}

// MaxMemory bounds the bytes of requests that a server holds, over all its
// connections and beyond 512 KiB for each: 1 GiB by default. Clients wait while
// it is full.
//
// As much again holds the replies that clients have yet to take, half of it for one
// connection. Further replies wait, and so do new calls of methods with large ones.
//
// As much again, and at least 256 MiB, is allowed for calls in progress, counting
// their metadata and 8 KiB a stream. Further calls fail with ResourceExhausted.
//
// A client that stops sending or reading loses its connection after about 2 s if
// others are waiting for the memory that it holds; after a minute, if handlers hold most of it.
func MaxMemory(bytes int64) ServerOption {
	return serverOption(func(c *serverConfig) { c.maxMemory = bytes })
}

// MaxMetadataSize bounds the metadata that this end accepts with one message, 64 KiB
// by default. A pair counts as its key, its value and 32 bytes. More fails the call
// with ResourceExhausted.
func MaxMetadataSize(bytes int) Option { return option(func(c *config) { c.maxMetadata = bytes }) }

func (c *serverConfig) checkLimits() error {
	if min(c.maxConns, c.maxHandshakes, c.maxCalls) < 1 || c.maxMemory < 1 {
		return errors.New("rpc: MaxConnections, MaxHandshakes, MaxConcurrentCalls and MaxMemory must be positive")
	}
	return c.config.checkLimits()
}

func (c *config) checkLimits() error {
	if c.maxMetadata < 0 {
		return errors.New("rpc: MaxMetadataSize must be positive")
	}
	return nil
}

func (c *config) metadataLimit() int { return cmp.Or(c.maxMetadata, defaultMaxMetadata) }

func (c *config) maxMessage() int { return cmp.Or(c.Limits.MaxMessage, transports.DefaultMaxMessage) }

func (c *config) checkMetadata(h *header) error {
	if h.metadata == nil && h.trailer == nil {
		return nil
	}
	size, limit := metadataSize(h.metadata)+metadataSize(h.trailer), c.metadataLimit()
	if size > limit {
		return errorf(codes.ResourceExhausted, "metadata of %d bytes exceeds the receiver's limit of %d; raise rpc.MaxMetadataSize there", size, limit)
	}
	return cmp.Or(grpcmeta.CheckReceived(h.metadata), grpcmeta.CheckReceived(h.trailer))
}

func metadataSize(md metadata.MD) (size int) {
	for key, values := range md {
		for _, value := range values {
			size += len(key) + len(value) + pairCost
		}
	}
	return size
}

func (s *Server) initBudgets() {
	s.cfg.Budget, s.replies, s.warden.server = mem.NewBudget(s.cfg.maxMemory), mem.NewBudget(s.cfg.maxMemory), s
	s.cfg.Budget.OnShortage(s.warden.wake)
	s.replies.OnShortage(s.warden.wake)
}

// charge counts what a new call holds besides its requests, if there is room. It is
// called under the connection's mu.
func (s *Server) charge(call *serverCall, streams bool, h *header) error {
	var cost int64
	if h.metadata != nil {
		cost = int64(metadataSize(h.metadata))
	}
	if streams {
		cost += streamCost
	}
	if cost == 0 {
		return nil
	}
	call.cost = cost // it is returned when the call's last message has left
	if limit := max(s.cfg.maxMemory, leastCallMemory); s.callMemory.Add(cost) > limit && !call.conn.hasOwnRoom(cost) {
		return errorf(codes.ResourceExhausted, "the server's calls in progress hold %d bytes; raise rpc.MaxMemory there", limit)
	}
	return nil
}

// hasOwnRoom keeps other connections' idle streams from shutting out this one's calls.
func (c *serverConn) hasOwnRoom(cost int64) bool {
	return c.calls.Len() < ownCalls && cost <= 2*streamCost
}

func (c *serverConfig) fullError() error {
	return fmt.Errorf("the server is at its rpc.MaxConnections of %d", c.maxConns)
}

// whenFull returns a configuration whose handshakes tell clients that there is no
// room for them.
func (c *serverConfig) whenFull() auto.Config {
	cfg, err := c.Config, c.fullError()
	cfg.Transports = []transports.Transport{refuser{"rc", err}, refuser{"ud", err}, refuser{"tcp", err}}
	for _, t := range c.Transports {
		cfg.Transports = append(cfg.Transports, refuser{t.Name(), err})
	}
	return cfg
}

// A refuser is a transport that makes no connection.
type refuser struct {
	name string
	err  error
}

func (r refuser) Name() string { return r.name }

func (r refuser) Dial(context.Context, *transports.Setup) (transports.Conn, error) { return nil, r.err }

func (r refuser) Accept(context.Context, *transports.Setup) (transports.Conn, error) {
	return nil, r.err
}
