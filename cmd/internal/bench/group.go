package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// patience keeps a busy machine from changing the mode that is being measured. With a quorum,
// such changes are a part of what is measured.
const patience = 5 * time.Second

var modes = []mcast.Mode{mcast.Switched, mcast.Multicast, mcast.Chain, mcast.FanOut, Plain}

func (c Config) checkGroup() error {
	switch targets := len(strings.Split(c.Target, ",")); {
	case c.Replicas < 0 || c.Replicas > 64:
		return errors.New("--replicas must be from 1 to 64")
	case c.Replicas == 0 && (c.Mode != mcast.Auto || c.Switch != "" || c.Quorum != 0 || c.Commit != 0 || c.Fault != ""):
		return errors.New("--mode, --switch, --quorum, --commit and --fault need --replicas")
	case c.Replicas == 0:
		return nil
	case !ours(c.Transport):
		return fmt.Errorf("--replicas applies to Verbatim's transports, not to %s", c.Transport)
	case c.Beside != "":
		return errors.New("--beside shares one connection with the calls, and so takes no --replicas")
	case c.Target != "" && targets != c.Replicas:
		return fmt.Errorf("--replicas is %d, and TARGET lists %d; separate the replicas with commas", c.Replicas, targets)
	case c.Target != "" && c.Mode == mcast.Switched && c.Switch == "":
		return errors.New("with TARGET, --mode switch needs --switch, the address of a running \"verbatim switch\"")
	case c.Target != "" && c.Loss > 0:
		return errors.New("each replica loses its own packets, so give --loss to their --serve")
	case c.Mode != mcast.Auto && !slices.Contains(modes, c.Mode):
		return fmt.Errorf("unknown mode %q; choose from switch, multicast, chain, fanout, plain", c.Mode)
	case c.Commit < 0 || c.Commit > maxCommit:
		return fmt.Errorf("--commit must be from 0 to %v", maxCommit)
	case c.Quorum < 0 || c.Quorum > c.Replicas:
		return fmt.Errorf("--quorum must be from 1 to %d, the number of replicas", c.Replicas)
	case c.Quorum != 0 && c.Mode == Plain:
		return errors.New("plain calls wait for every replica, so --mode plain takes no --quorum")
	case c.Fault != "" && c.Fault != Pause && c.Fault != Kill:
		return fmt.Errorf("--fault must be %s or %s, not %q", Pause, Kill, c.Fault)
	case c.Fault != "" && (c.Target != "" || c.Quorum == 0 || c.Quorum == c.Replicas):
		return errors.New("--fault strikes a replica that bench has started, so it takes no TARGET, and needs a --quorum below --replicas")
	}
	if _, _, err := net.SplitHostPort(c.Switch); c.Switch != "" && err != nil {
		return fmt.Errorf("a switch's address is host:port, not %q", c.Switch)
	}
	return nil
}

// startGroup starts the replicas and, if it is wanted, a switch, and names them in cfg.
func startGroup(cfg *Config) (servers processes, err error) {
	var targets []string
	for i := range cfg.Replicas {
		p, err := startServer(*cfg, fmt.Sprint("server", i+1), fmt.Sprint("--loss=", cfg.Loss))
		if err != nil {
			return servers, err
		}
		servers, targets = append(servers, p), append(targets, p.address)
	}
	cfg.Target, cfg.Loss, cfg.ownReplicas = strings.Join(targets, ","), 0, true
	if cfg.Switch == "" && cfg.Mode == mcast.Switched {
		p, err := startServer(*cfg, "switch", "--replicas=1")
		if err != nil {
			return servers, err
		}
		servers, cfg.Switch = append(servers, p), p.address
	}
	return servers, nil
}

func serveSwitch(ctx context.Context, _ Config, address string, listening func(string)) error {
	s, err := mcast.ListenSwitch(address, mcast.SwitchConfig{})
	if err != nil {
		return err
	}
	listening(s.Addr().String())
	<-ctx.Done()
	return s.Close()
}

func (c Config) replicaTargets() (targets []string) {
	for target := range strings.SplitSeq(c.Target, ",") {
		targets = append(targets, c.withScheme(target))
	}
	return targets
}

// replication is what the clients of several replicas share.
type replication struct {
	cfg Config
	// sent counts the bytes of the soft device's packets, in their Ethernet frames, through counting.
	sent     atomic.Uint64
	counting rpc.Option
}

func (c *replication) dialOptions() []rpc.DialOption {
	if c.counting == nil {
		c.counting = wrapWires(func(w softroce.Wire) softroce.Wire { return countedWire{w, &c.sent} })
	}
	return append(c.cfg.dialOptions(), c.counting)
}

func (c *replication) request(payload []byte) *echo.Payload {
	return &echo.Payload{Data: payload, CommitNs: int64(c.cfg.Commit)}
}

type groupClient struct {
	replication
	*rpc.Group
}

func dialGroup(ctx context.Context, cfg Config) (client, error) {
	c := &groupClient{replication: replication{cfg: cfg}}
	opts := []rpc.GroupOption{rpc.GroupMode(cfg.Mode), rpc.Switch(cfg.Switch)}
	if !cfg.ownReplicas {
		opts = append(opts, rpc.Commutative()) // an echo has no state, and an earlier run on these replicas may have been cut short
	}
	if cfg.Quorum == 0 {
		opts = append(opts, rpc.Patience(patience))
	}
	for _, opt := range c.dialOptions() {
		opts = append(opts, opt)
	}
	var err error
	if c.Group, err = rpc.DialGroup(ctx, cfg.replicaTargets(), opts...); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *groupClient) run(ctx context.Context, payload []byte, r *recorder) {
	stub, req := echo.NewBenchGroupClient(c.Group), c.request(payload)
	quorum := []rpc.GroupCallOption{rpc.Quorum(cmp.Or(c.cfg.Quorum, c.cfg.Replicas))}
	r.loop(func() error {
		got, err := stub.Call(ctx, req, quorum...)
		if err != nil {
			return err
		}
		return checkReply(got.Reply().Data())
	})
}

func (c *groupClient) describe(r *Result) {
	status := c.Status()
	r.Mode, r.Replicas, r.Resent = status.Mode, len(status.Members), status.Feed.Retransmissions
	r.Connection = fmt.Sprintf("%d replicas by %s", r.Replicas, status.Mode)
	if c.cfg.Mode == mcast.Auto && status.Mode != mcast.FanOut {
		r.Connection += " for large calls and batches, and otherwise by fanout"
	}
	if status.Cause != nil {
		r.Connection += "; not " + strings.ReplaceAll(status.Cause.Error(), "\n", "; not ")
	}
	for _, m := range status.Members {
		if status.Mode != mcast.FanOut && m.State != mcast.Shared {
			r.Connection += fmt.Sprintf("; %s is %v: %v", m.Target, m.State, cmp.Or(m.Cause, errors.New("it is catching up")))
		}
	}
}

// sentBytes is 0 on hardware, which does not count by process. The kernel's count for
// TCP leaves out headers.
func (c *replication) sentBytes() (n uint64) {
	if c.cfg.Transport == "tcp" || c.cfg.Transport == "auto" || c.cfg.Mode == mcast.Chain {
		counts, _ := os.ReadFile("/proc/self/io") // only Linux has it
		_, written, _ := bytes.Cut(counts, []byte("wchar:"))
		_, _ = fmt.Sscan(string(written), &n)
	}
	return n + c.sent.Load()
}

type countedWire struct {
	softroce.Wire
	sent *atomic.Uint64
}

func (w countedWire) Send(now cc.Time, b *softroce.Batch) error {
	const ethernet, ipv4, ipv6, udp = 14, 20, 40, 8
	headers := ethernet + ipv6 + udp
	if b.To.Addr().Is4() {
		headers = ethernet + ipv4 + udp
	}
	w.sent.Add(uint64(b.Size + (b.Size+b.Segment-1)/b.Segment*headers))
	return w.Wire.Send(now, b)
}
