package rpc

import (
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
)

const (
	defaultMaxConns      = 16384
	defaultMaxHandshakes = 256
	defaultMaxCalls      = 16384

	// handshakeGrace is how long a handshake is safe from eviction.
	handshakeGrace = 2 * time.Second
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
// default. Further ones fail with ResourceExhausted. A cancelled call counts until its
// handler returns.
func MaxConcurrentCalls(n int) ServerOption {
	return serverOption(func(c *serverConfig) { c.maxCalls = n })
}

// MaxMemory bounds the bytes of messages and calls that a server holds, over all its
// connections. When it is full, clients wait. By default it is a quarter of GOMEMLIMIT or of the
// cgroup's memory limit, whichever is lower, and 1 GiB if there is neither.
//
// A unary request counts until its handler returns, so a server that calls itself needs room for
// the whole chain of calls. A server runs one stream for every 9 KiB, and further ones wait to
// start. Each stream may queue 256 KiB and one message more while there is room.
//
// As a last resort, the server closes the connection that has held the most without any
// progress for 10 s. For a client it bounds what streams queue and read ahead.
func MaxMemory(bytes int64) Option { return option(func(c *config) { c.maxMemory = bytes }) }

// defaultMaxMemory leaves room for the program itself, and for garbage.
func defaultMaxMemory() int64 {
	if limit := min(debug.SetMemoryLimit(-1), cgroupLimit()); limit < math.MaxInt64 {
		return max(limit/4, 1)
	}
	return 1 << 30
}

var cgroupLimit = sync.OnceValue(func() int64 {
	limit, err := memlimit.FromCgroup()
	if err != nil {
		return math.MaxInt64
	}
	return int64(min(limit, math.MaxInt64))
})

// PeerTimeout sets how long the peer's machine may be silent before a connection ends: 20 s by
// default, and from 2 s to a day. A process that is busy or paused keeps its connections.
func PeerTimeout(d time.Duration) Option { return option(func(c *config) { c.PeerTimeout = d }) }

// MaxMetadataSize bounds the metadata that this end accepts with one message, 64 KiB
// by default and at most 1 GiB. A pair counts as its key, its value and 32 bytes. More
// fails the call with ResourceExhausted.
func MaxMetadataSize(bytes int) Option {
	return option(func(c *config) { c.Limits.MaxMetadata = bytes })
}

func (c *serverConfig) checkLimits() error {
	if min(c.maxConns, c.maxHandshakes, c.maxCalls) < 1 {
		return errors.New("rpc: MaxConnections, MaxHandshakes and MaxConcurrentCalls must be positive")
	}
	return c.config.checkLimits()
}

func (c *config) checkLimits() error {
	if c.maxMemory < 1 {
		return errors.New("rpc: MaxMemory must be positive")
	}
	return nil
}

// settle derives what the options imply.
func (c *config) settle() {
	c.limits, c.account = c.WithDefaults().Limits, core.NewAccount(c.maxMemory)
}

func (c *serverConfig) fullError() error {
	return fmt.Errorf("the server is at its rpc.MaxConnections of %d", c.maxConns)
}
