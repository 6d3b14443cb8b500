package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/sim"
)

// A simSetting is a flag that sets a field of a run, and takes a list of values.
type simSetting struct {
	name, usage, kind string
	get               func(*sim.Config) string
	set               func(*sim.Config, string) error

	values   []string
	fallback string
}

func (s *simSetting) Type() string   { return s.kind }
func (s *simSetting) String() string { return s.fallback }

func (s *simSetting) Set(list string) error {
	for value := range strings.SplitSeq(list, ",") {
		value = strings.TrimSpace(value)
		if value == "" {
			return errors.New("a value is missing")
		}
		s.values = append(s.values, value)
	}
	return nil
}

// A notation is how one type of value is written.
type notation[T any] struct {
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (n notation[T]) flag(name, usage string, field func(*sim.Config) *T) *simSetting {
	return &simSetting{
		name: name, usage: usage, kind: n.kind,
		get: func(c *sim.Config) string { return n.format(*field(c)) },
		set: func(c *sim.Config, text string) (err error) {
			*field(c), err = n.parse(text)
			return err
		},
	}
}

// nameFlag is a setting whose values are among sim.Choices.
func nameFlag(name, usage string, field func(*sim.Config) *string) *simSetting {
	parse := func(text string) (string, error) { return spelling.Name(text, sim.Choices(name)...), nil }
	return notation[string]{"name", parse, sprint[string]}.flag(name, usage, field)
}

// hinted replaces a parser's error with an example.
func hinted[T any](parse func(string) (T, error), hint string) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		if err != nil {
			err = errors.New("use " + hint)
		}
		return value, err
	}
}

func sprint[T any](value T) string { return fmt.Sprint(value) }

func simSettings(layout *sim.Layout) []*simSetting {
	type config = sim.Config
	count := notation[int]{"N", hinted(strconv.Atoi, "a whole number"), sprint[int]}
	seed := notation[uint64]{"N", hinted(func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }, "a whole number from 0"), sprint[uint64]}
	share := notation[float64]{"share", parseShare, sprint[float64]}
	distance := notation[float64]{"km", hinted(parseDistance, "a distance such as 80km"), sprint[float64]}
	duration := notation[time.Duration]{"time", hinted(time.ParseDuration, "a time such as 2us or 50ms"), func(d time.Duration) string {
		return strings.TrimPrefix(d.String(), "0s")
	}}
	rate := notation[cc.Rate]{"rate", parseRate, func(r cc.Rate) string { return strings.TrimPrefix(fmt.Sprintf("%gGbps", r/sim.Gbps), "0Gbps") }}
	size := notation[cc.Bytes]{"size", parseSize[cc.Bytes], formatSimSize}
	mtu := notation[int]{"size", parseSize[int], sprint[int]}
	workload := notation[*sim.Workload]{"file", func(text string) (*sim.Workload, error) { return sim.LoadWorkload(text, *layout) }, func(w *sim.Workload) string {
		if w == nil {
			return ""
		}
		return w.Name
	}}

	return []*simSetting{
		nameFlag("cc", "controller: "+strings.Join(cc.Names(), ", "), func(c *config) *string { return &c.Controller }),
		nameFlag("recovery", "loss recovery: "+strings.Join(recovery.Names(), ", "), func(c *config) *string { return &c.Recovery }),
		nameFlag("fabric", "pfc, lossy, trim, bifrost or portfc", func(c *config) *string { return &c.Fabric }),
		nameFlag("transport", "rc or ud", func(c *config) *string { return &c.Transport }),
		nameFlag("mode", "switch, multicast or fanout", func(c *config) *string { return &c.Mode }),
		count.flag("replicas", "receivers of the stream", func(c *config) *int { return &c.Replicas }),
		count.flag("senders", "hosts that send", func(c *config) *int { return &c.Senders }),
		share.flag("loss", "data packets lost at random, or on a trim fabric trimmed", func(c *config) *float64 { return &c.Loss }),
		workload.flag("workload", "message sizes: mixed, calls, or a file of weights or a CDF", func(c *config) **sim.Workload { return &c.Workload }),
		share.flag("load", "of the hosts' links, headers included", func(c *config) *float64 { return &c.Load }),
		seed.flag("seed", "decides all that is random", func(c *config) *uint64 { return &c.Seed }),
		duration.flag("duration", "virtual time; unless set, a workload offers a million packets or 50,000 messages", func(c *config) *time.Duration { return &c.Duration }),

		nameFlag("topology", "star, leaf-spine, fat-tree, bcube or dumbbell", func(c *config) *string { return &c.Topology }),
		count.flag("hosts", "at least this many; the topology rounds up", func(c *config) *int { return &c.Hosts }),
		count.flag("leaves", "of a leaf-spine", func(c *config) *int { return &c.Leaves }),
		count.flag("spines", "of a leaf-spine", func(c *config) *int { return &c.Spines }),
		count.flag("levels", "of a BCube", func(c *config) *int { return &c.Levels }),
		distance.flag("distance", "between a dumbbell's switches", func(c *config) *float64 { return &c.Distance }),
		rate.flag("rate", "speed of the hosts' links", func(c *config) *cc.Rate { return &c.Rate }),
		rate.flag("trunk-rate", "speed of links between switches (default --rate; twice that in victim and longhaul)", func(c *config) *cc.Rate { return &c.TrunkRate }),
		duration.flag("delay", "of each link, one way", func(c *config) *time.Duration { return &c.Delay }),
		size.flag("buffer", "shared by each switch's ports", func(c *config) *cc.Bytes { return &c.Buffer }).
			then(func(c *config) { c.PortBuffer = 0 }),
		size.flag("port-buffer", "for each input of a switch, in place of a shared one", func(c *config) *cc.Bytes { return &c.PortBuffer }),
		nameFlag("routing", "ecmp, spray or adaptive", func(c *config) *string { return &c.Routing }),
		size.flag("ecn-min", "queue at which marking starts (default --ecn-max / 40)", func(c *config) *cc.Bytes { return &c.Marking.Min }),
		size.flag("ecn-max", "queue beyond which all is marked (default 200KB for each 40Gbps)", func(c *config) *cc.Bytes { return &c.Marking.Max }),
		share.flag("ecn-chance", "of a mark, at --ecn-max", func(c *config) *float64 { return &c.Marking.Chance }),
		duration.flag("fail-at", "when the busiest link between switches fails", func(c *config) *time.Duration { return &c.FailAt }),
		duration.flag("reroute", "how long routes take to avoid it", func(c *config) *time.Duration { return &c.Reroute }),

		nameFlag("host", "nic, or socket for the bursts and delayed ACKs of the soft device", func(c *config) *string { return &c.Host }),
		mtu.flag("mtu", "payload of a packet", func(c *config) *int { return &c.MTU }),
		size.flag("window", "the most that a flow has in flight", func(c *config) *cc.Bytes { return &c.Window }),
		nameFlag("tuning", "fabric for parameters that follow its rate and round trip, or none for the defaults", func(c *config) *string { return &c.Tuning }),
	}
}

// then adds an effect to setting s.
func (s *simSetting) then(effect func(*sim.Config)) *simSetting {
	set := s.set
	s.set = func(c *sim.Config, text string) error {
		effect(c)
		return set(c, text)
	}
	return s
}

func parseDistance(text string) (kilometres float64, err error) {
	return strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.ToLower(text), "km")), 64)
}

func parseRate(text string) (cc.Rate, error) {
	rate, err := spelling.Rate(text)
	return cc.Rate(rate), err
}

func parseSize[T ~int | ~int64](text string) (T, error) {
	size, err := spelling.Size(text)
	return T(size), err
}

func formatSimSize(n cc.Bytes) string {
	switch {
	case n == 0:
		return ""
	case n%1e6 == 0:
		return fmt.Sprint(n/1e6, "MB")
	case n%1e3 == 0:
		return fmt.Sprint(n/1e3, "KB")
	}
	return new(byteSize(n)).String()
}
