package collective

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// An Option configures [Join] and [JoinEnv].
type Option interface{ apply(*config) }

// A CallOption configures one [AllReduce]. Each [Algorithm] is one.
type CallOption interface{ algorithm() Algorithm }

type config struct {
	links     auto.Config
	tls       *tls.Config
	algorithm Algorithm
	perHost   int
	ratio     float64
	// switchAt is the address of this rank's switch.
	switchAt string
	secret   string
	listener net.Listener
	traces   trace.TracerProvider

	answerTimeout time.Duration
}

type option func(*config)

func (f option) apply(c *config)         { f(c) }
func (a Algorithm) apply(c *config)      { c.algorithm = a }
func (a Algorithm) algorithm() Algorithm { return a }

// TLS authenticates and seals every link. A rank both dials and accepts, so the configuration
// needs what a client and a server do. With ClientAuth, only a holder of a certificate can join.
//
// Under [JoinEnv], a rank on another host than rank 0's is dialled by its IP address. Put that in
// its certificate, or set ServerName.
func TLS(c *tls.Config) Option {
	return option(func(cfg *config) { cfg.tls = cmp.Or(c.Clone(), new(tls.Config)) })
}

// Links sets the choices that a target cannot make, such as PeerTimeout and Transports.
func Links(cfg auto.Config) Option { return option(func(c *config) { c.links = cfg }) }

// Secret admits only the ranks that have the same, which should be long and random. It is never
// sent. Its default is $VERBATIM_SECRET.
func Secret(secret string) Option { return option(func(c *config) { c.secret = secret }) }

// Listener has this rank accept on l, and not listen on its target. The Comm closes it, and so
// does a Join that fails.
func Listener(l net.Listener) Option { return option(func(c *config) { c.listener = l }) }

// Switch names this rank's "verbatim switch", and makes [InNetwork] the default. Ranks may name
// different switches of one tree.
func Switch(address string) Option { return option(func(c *config) { c.switchAt = address }) }

// Rails describes the hosts to [Rail]. Each has perHost consecutive ranks; with 0 the targets say
// how many. ratio is a rank's bandwidth inside its host over that of its NIC; with 0 a ring visits
// a whole host at a time. Rank 0's values count.
func Rails(perHost int, ratio float64) Option {
	return option(func(c *config) { c.perHost, c.ratio = perHost, ratio })
}

// TracerProvider replaces OpenTelemetry's global provider.
func TracerProvider(p trace.TracerProvider) Option { return option(func(c *config) { c.traces = p }) }

func configure(opts []Option) *config {
	c := &config{secret: environment(os.Getenv).get("VERBATIM_SECRET"), answerTimeout: answerTimeout}
	for _, opt := range opts {
		opt.apply(c)
	}
	c.links.TLS = cmp.Or(c.tls, c.links.TLS)
	if c.switchAt != "" {
		c.algorithm = cmp.Or(c.algorithm, InNetwork)
	}
	return c
}

const needsSwitch = "the algorithm switch needs the option collective.Switch at every rank"

func (c *config) check(rank, size int) error {
	switch t := c.links.TLS; {
	case size < 1 || size > maxRanks:
		return fmt.Errorf("a job has from 1 to %d ranks, not %d", maxRanks, size)
	case rank < 0 || rank >= size:
		return fmt.Errorf("a rank of this job is from 0 to %d, not %d", size-1, rank)
	case c.algorithm > InNetwork:
		return fmt.Errorf("there is no %v", c.algorithm)
	case c.algorithm == InNetwork && c.switchAt == "":
		return errors.New(needsSwitch)
	case c.perHost < 0 || c.perHost > 0 && size%c.perHost != 0:
		return fmt.Errorf("%d ranks cannot be %d to a host", size, c.perHost)
	case !(c.ratio >= 0) || math.IsInf(c.ratio, 0):
		return fmt.Errorf("the ratio of bandwidths must be finite and not negative, not %v", c.ratio)
	case t != nil && len(t.Certificates) == 0 && t.GetCertificate == nil && t.GetConfigForClient == nil:
		return errors.New("every rank accepts links, so its TLS configuration needs a certificate")
	case t != nil && c.switchAt != "" && !c.links.ClearData:
		return errors.New("a switch cannot add sealed vectors; drop collective.Switch, or set ClearData with collective.Links")
	}
	return nil
}

// reject ends a Join that fails before it has a Comm.
func (c *config) reject(err error) error {
	if c.listener != nil {
		_ = c.listener.Close() // err says more
	}
	return fmt.Errorf("collective: %w", err)
}
