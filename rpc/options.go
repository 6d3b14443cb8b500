package rpc

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

type (
	// A DialOption configures [Dial], [NewClient] and [DialGroup]. The same option in the target overrides it.
	DialOption interface {
		GroupOption
		applyDial(*dialConfig)
	}
	// A ServerOption configures [NewServer].
	ServerOption interface{ applyServer(*serverConfig) }
	// An Option configures either.
	Option interface {
		DialOption
		ServerOption
	}
)

type config struct {
	auto.Config
	unary     []UnaryInterceptor
	maxMemory int64
	logger    *slog.Logger
	// limits has the defaults filled in.
	limits  transports.Limits
	account *core.Account
}

type dialConfig struct {
	config
	target     string
	settings   Settings
	streams    []StreamClientInterceptor
	lookUpHost func(ctx context.Context, host string) ([]string, error)
	// groupObservers matter only to DialGroup.
	groupObservers []func(*Group)
}

type serverConfig struct {
	config
	streams                           []StreamServerInterceptor
	maxConns, maxHandshakes, maxCalls int
	relayTo                           chain.Policy
	borrow, timeCalls                 bool
	placer                            Placer
}

type (
	option       func(*config)
	dialOption   func(*dialConfig)
	serverOption func(*serverConfig)
)

func (f option) applyDial(c *dialConfig)           { f(&c.config) }
func (f option) applyServer(c *serverConfig)       { f(&c.config) }
func (f dialOption) applyDial(c *dialConfig)       { f(c) }
func (f serverOption) applyServer(c *serverConfig) { f(c) }

func configureDial(target string, opts []DialOption) *dialConfig {
	cfg := &dialConfig{target: target}
	cfg.maxMemory = defaultMaxMemory()
	for _, opt := range opts {
		opt.applyDial(cfg)
	}
	cfg.settle()
	cfg.settings = cfg.commonSettings()
	cfg.settings.Target, cfg.settings.Addresses = target, cfg.addresses()
	return cfg
}

// Device names the device to use: "soft", an RDMA device such as "mlx5_0", or
// "verbs" for any of those. In a target it is device=NAME. By default a server
// meets each client with a device of the client's kind. With commas between several
// names, each rc connection uses them all.
func Device(name string) Option { return option(func(c *config) { c.Device = name }) }

// DevicePort picks a port of an RDMA device, counting from 1. In a target it is
// port=N.
func DevicePort(port int) Option { return option(func(c *config) { c.Port = port }) }

// GID picks an entry of the port's GID table. In a target it is gid=N.
func GID(index int) Option { return option(func(c *config) { c.GID = &index }) }

// MaxMessageSize sets the size in bytes of the largest message that this end
// accepts: 256 MiB by default, and less than 2 GiB. A larger one fails its call
// with ResourceExhausted.
func MaxMessageSize(n int) Option { return option(func(c *config) { c.Limits.MaxMessage = n }) }

// Pollers sets how many goroutines may poll the network at once, and so how many
// cores can move messages and run quick handlers. A server's default is half of
// GOMAXPROCS, from 1 to 16, and that of the connections which a process dials is 1.
// An n of 0 keeps the default.
//
// The number holds separately for shared memory, for TCP, and for each device and local
// address. Servers in one process share their pollers. A poller starts with its first
// connection and ends with its last. A new connection goes to the one that has the
// fewest, or to any that runs if no other can start, and stays there.
//
// On the soft device each poller has a UDP port of its own, so there is only one on a
// fixed [UDPPort], and on port 4791 facing an RDMA device. On an RDMA device each has its
// own queues and registered memory, so there is at most one for each 256 MiB of the
// memlock limit, and at least one.
func Pollers(n int) Option { return option(func(c *config) { c.Pollers = n }) }

// defaultPollers leaves half of the cores to handlers, since a poller spins. Where
// there are many, few connections would share a poller, and it would mostly be parked.
func defaultPollers() int { return min(max(runtime.GOMAXPROCS(0)/2, 1), 16) }

// Transports adds transports for this server or connection alone, or replaces
// registered ones of the same names.
func Transports(t ...transports.Transport) Option {
	return option(func(c *config) { c.Transports = append(c.Transports, t...) })
}

// InterceptUnary adds interceptors of unary calls, the first one outermost.
func InterceptUnary(interceptors ...UnaryInterceptor) Option {
	return option(func(c *config) { c.unary = append(c.unary, interceptors...) })
}

// InterceptClientStreams adds interceptors of a client's streaming calls.
func InterceptClientStreams(interceptors ...StreamClientInterceptor) DialOption {
	return dialOption(func(c *dialConfig) { c.streams = append(c.streams, interceptors...) })
}

// InterceptServerStreams adds interceptors of a server's streaming calls.
func InterceptServerStreams(interceptors ...StreamServerInterceptor) ServerOption {
	return serverOption(func(c *serverConfig) { c.streams = append(c.streams, interceptors...) })
}

// TrafficClass sets the IP TOS byte of both directions, by which a fabric picks
// a queue. Without it, an RDMA device uses its port's. In a target it is tclass=N.
func TrafficClass(class uint8) DialOption {
	return dialOption(func(c *dialConfig) { c.TrafficClass = cmp.Or(class, verbs.BestEffort) })
}

// ServiceLevel sets the service level, 0 to 15, of both directions. In a target
// it is sl=N.
func ServiceLevel(level uint8) DialOption {
	return dialOption(func(c *dialConfig) { c.ServiceLevel = level })
}

// Controller names the congestion controller of both directions; params may be
// nil. In a target it is cc=NAME&cc.PARAMETER=VALUE.
func Controller(name string, params cc.Params) DialOption {
	return dialOption(func(c *dialConfig) { c.Controller, c.Params = name, params })
}

// Recovery names the loss recovery scheme of both directions. In a target it is
// recovery=NAME.
func Recovery(name string) DialOption {
	return dialOption(func(c *dialConfig) { c.Recovery = name })
}

// Resolver replaces [net.Resolver.LookupHost] as the way in which a [Client]
// finds the addresses of a host name.
func Resolver(lookUpHost func(ctx context.Context, host string) ([]string, error)) DialOption {
	return dialOption(func(c *dialConfig) { c.lookUpHost = lookUpHost })
}

// BorrowRequests gives handlers their requests in pool buffers, which saves an
// allocation and often a copy. A request, and every slice taken from it, is then
// valid until its handler returns or, on a stream, until the next Recv. A reply
// may still refer to its request, and [Retain] keeps one for longer.
func BorrowRequests() ServerOption { return serverOption(func(c *serverConfig) { c.borrow = true }) }

// Logger replaces slog's default logger, to which a server reports panics in
// handlers as errors, and failed set-ups and connections at the debug level. A group
// reports the members that leave, rejoin or are behind.
func Logger(l *slog.Logger) Option { return option(func(c *config) { c.logger = l }) }
