package collective

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/internal/spin"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// maxRanks bounds the roster. Rank 0 has a link to every other, so descriptors may run out first.
const maxRanks = 1 << 16

// Join makes this process one rank of a job, and returns when all have joined or ctx ends. They
// may start in any order. Each gives the same targets, which are as for rpc.Dial, and listens on
// targets[rank]. A rank whose host is given by name listens on every interface.
//
// Of two ranks, the lower one's target chooses the transport and the congestion controller between
// them. Each uses the RDMA device that its own target names.
//
// Only a process that listens on a rank's target can take that rank, since rank 0 calls each back.
func Join(ctx context.Context, rank int, targets []string, opts ...Option) (*Comm, error) {
	return join(ctx, configure(opts), rank, len(targets), slices.Clone(targets))
}

// rendezvous is how ranks find and recognise each other. Every rank dials rank 0, which sends
// the roster once it has admitted all.
type rendezvous struct {
	// targets has every rank's, or under JoinEnv only that of rank 0.
	targets []string
	// nonce is known only to this rank and rank 0.
	nonce string
	// rostered is closed once roster is set.
	roster   roster
	rostered chan struct{}
	// connecting says that this rank waits for others to dial it.
	connecting bool
	// If they never come, these may say why: the latest hello that was refused, and the latest
	// set-up that ended before its hello. Neither ends the job, since a stranger can cause both.
	refusal, setUpFailure error
}

func (r *rendezvous) formed() bool {
	select {
	case <-r.rostered:
		return true
	default:
		return false
	}
}

// A roster is what rank 0 tells the ranks that it has admitted.
type roster struct {
	// Name is for traces. Key admits a rank to the others, and Job to the switches.
	Name string `json:"name"`
	Key  string `json:"key"`
	Job  uint64 `json:"job"`
	// Addresses, under JoinEnv, is where each rank listens.
	Addresses []string `json:"addresses,omitempty"`
	PerHost   int      `json:"per_host"`
	Ratio     float64  `json:"ratio"`
}

func join(ctx context.Context, cfg *config, rank, size int, targets []string) (*Comm, error) {
	c, own, err := newComm(cfg, rank, size, targets)
	if err != nil {
		return nil, cfg.reject(err)
	}
	c.workers.Go(func() { c.accept(own.Config) })
	if err := c.meet(ctx); err != nil {
		return nil, err
	}
	c.show()
	return c, nil
}

// newComm also returns this rank's target, or under JoinEnv that of rank 0.
func newComm(cfg *config, rank, size int, targets []string) (c *Comm, own auto.Target, err error) {
	if err := cfg.check(rank, size); err != nil {
		return nil, own, err
	}
	ranks := make(map[string]int)
	for r, target := range targets {
		parsed, err := auto.ParseTarget(target, cfg.links)
		if err != nil {
			return nil, own, err
		}
		if other, taken := ranks[parsed.Address]; taken {
			return nil, own, fmt.Errorf("ranks %d and %d have the same address, %s", other, r, parsed.Address)
		}
		if _, port, _ := net.SplitHostPort(parsed.Address); port == "0" && size > 1 {
			return nil, own, fmt.Errorf("the others cannot find rank %d on port 0; give it a fixed one", r)
		}
		ranks[parsed.Address] = r
		if r == 0 || r == rank {
			own = parsed
		}
	}
	c = &Comm{
		rank: rank, size: size, cfg: cfg, listener: cfg.listener, tracer: newTracer(cfg.traces),
		ended: make(chan struct{}), changed: make(chan struct{}, 1), peers: make(map[int]*peer),
	}
	c.targets, c.nonce = targets, rand.Text()
	c.rostered, c.history.epoch = make(chan struct{}), time.Now()
	if c.listener == nil {
		c.listener, err = net.Listen("tcp", listenAddress(own.Address, rank < len(targets)))
		if err != nil {
			return nil, own, fmt.Errorf("rank %d cannot listen: %w; check its address, and that no other job has the port", rank, err)
		}
	}
	c.loop = spin.New()
	c.life, c.stop = context.WithCancel(context.Background())
	return c, own, nil
}

// listenAddress says where a rank listens, given its own address or else that of rank 0. A host's
// name may mean loopback to the host itself, so a rank that has one listens on every interface.
func listenAddress(address string, own bool) string {
	host, port, _ := net.SplitHostPort(address) // it has been parsed
	ip, err := netip.ParseAddr(host)
	if host != "localhost" && !ip.IsLoopback() && (err != nil || !own) {
		host = ""
	}
	if !own {
		port = "0"
	}
	return net.JoinHostPort(host, port)
}

// meet takes a rank from listening to its first operation.
func (c *Comm) meet(ctx context.Context) error {
	meetRoot := c.register
	if c.rank == 0 {
		meetRoot = c.gather
	}
	if err := meetRoot(ctx); err != nil {
		return err
	}
	if c.rank == 0 && len(c.targets) < c.size {
		_ = c.listener.Close() // a second JoinEnv has no other port
	}
	// A broadcast has the peers of a barrier, and the other operations those of the ring.
	plans := []schedule.Plan{c.plan(&signature{operation: schedule.Barrier})}
	for algorithm := Doubling; algorithm <= Rail; algorithm++ {
		plans = append(plans, c.plan(&signature{algorithm: algorithm}))
	}
	if err := c.connect(ctx, plans...); err != nil {
		return err
	}
	if c.cfg.switchAt != "" {
		if err := c.enrol(ctx); err != nil {
			return err
		}
	}
	return c.measure(ctx)
}

// gather is rank 0's part of the rendezvous.
func (c *Comm) gather(ctx context.Context) error {
	all := make([]int, c.size-1)
	for i := range all {
		all[i] = i + 1
	}
	if err := c.awaitPeers(ctx, all); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &c.roster
	r.Name, r.Key, r.Job, r.Ratio = rand.Text()[:8], rand.Text(), randomJob(), c.cfg.ratio
	r.PerHost = cmp.Or(c.cfg.perHost, c.ranksPerHost())
	for _, p := range c.peers {
		p.writeNote(note{Roster: r})
	}
	close(c.rostered)
	return nil
}

// ranksPerHost is 1 unless every host has as many ranks, and those are consecutive.
func (c *Comm) ranksPerHost() int {
	var hosts []string
	for rank := range c.size {
		host, _, _ := net.SplitHostPort(c.target(rank).Address)
		hosts = append(hosts, host)
	}
	runs := slices.Compact(slices.Clone(hosts))
	perHost := c.size / len(runs)
	for rank, host := range hosts {
		if c.size%len(runs) != 0 || host != runs[rank/perHost] {
			return 1
		}
	}
	return perHost
}

// target is that of a rank. Under JoinEnv, each has the transport and the options of rank 0.
func (c *Comm) target(rank int) auto.Target {
	if rank < len(c.targets) {
		t, _ := auto.ParseTarget(c.targets[rank], c.cfg.links) // newComm has parsed it
		return t
	}
	t := c.target(0)
	root, _, _ := net.SplitHostPort(t.Address)
	host, port, _ := net.SplitHostPort(c.roster.Addresses[rank])
	t.Address, t.TLS = net.JoinHostPort(cmp.Or(host, root), port), c.cfg.links.TLS
	return t
}
