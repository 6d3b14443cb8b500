package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim"
)

// simFiles says how to read the files that settings name.
type simFiles struct {
	layout    sim.Layout
	startUnit string
}

func simSettings(scenario *sim.Scenario, files *simFiles) []*simSetting {
	type config = sim.Config
	count := notation[int]{"N", hinted(strconv.Atoi, "a whole number"), sprint[int]}
	seed := notation[uint64]{"N", hinted(func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }, "a whole number from 0"), sprint[uint64]}
	weight := notation[float64]{"N", hinted(parseFloat, "numbers such as 1:2:4"), sprint[float64]}
	number := notation[float64]{"N", hinted(parseFloat, "a number such as 2"), sprint[float64]}
	threshold := notation[float64]{"packets", parseThreshold, formatThreshold}
	share := notation[float64]{"share", parseShare, sprint[float64]}
	distance := notation[float64]{"km", hinted(parseDistance, "a distance such as 80km"), sprint[float64]}
	duration := notation[time.Duration]{"time", hinted(time.ParseDuration, "a time such as 2us or 50ms"), func(d time.Duration) string {
		return strings.TrimPrefix(d.String(), "0s")
	}}
	rate := notation[cc.Rate]{"rate", parseRate, func(r cc.Rate) string { return strings.TrimPrefix(fmt.Sprintf("%gGbps", r/sim.Gbps), "0Gbps") }}
	size := notation[cc.Bytes]{"size", parseSize[cc.Bytes], formatSimSize}
	mtu := notation[int]{"size", parseSize[int], sprint[int]}
	controllers := notation[string]{"name", parseControllers, sprint[string]}
	workload := file(func(name string) (*sim.Workload, error) { return sim.LoadWorkload(name, files.layout) }, func(w *sim.Workload) string { return w.Name })
	traffic := file(func(name string) (*sim.Traffic, error) { return sim.LoadTraffic(name, files.startUnit) }, func(t *sim.Traffic) string { return t.Name })
	among := func(flag string) string { return strings.Join(sim.Choices(flag), ", ") }

	offered := traffic.flag("traffic", "flows: a file of HPCC's, a connection matrix of htsim, or CSV", func(c *config) **sim.Traffic { return &c.Traffic })
	weighted, loaded := "of the tenants", "that messages put on the hosts' links, headers included"
	if scenario.Name == "load" {
		offered = nameFlag("traffic", among("traffic"), func(c *config) *string { return &c.Pattern })
		weighted, loaded = "of the service classes, which offer equal parts of the load", "of its link that each host offers"
	}

	return []*simSetting{
		nameFlag("algorithm", among("algorithm")+"; switch runs on a star, and the last two on rail-only, unless --topology says", func(c *config) *string { return &c.Algorithm }),
		nameFlag("fault", among("fault")+"; the seed decides its place and strength", func(c *config) *string { return &c.Fault }),
		count.flag("buckets", "in each of a sketch's two shared rows; its two rows of heavy flows have half as many", func(c *config) *int { return &c.Buckets }),
		count.flag("details", "that each bucket keeps", func(c *config) *int { return &c.Details }),
		count.flag("sampling", "a switch mirrors one in this many marked packets; a power of two", func(c *config) *int { return &c.Sampling }),
		controllers.flag("cc", "controller: "+among("cc")+"; or a mix such as dcqcn+swift or dcqcn:3+swift", func(c *config) *string { return &c.Controller }),
		nameFlag("recovery", "loss recovery: "+among("recovery")+"; unless set, a controller gets the one that it needs", func(c *config) *string { return &c.Recovery }),
		nameFlag("fabric", among("fabric")+"; unless set, ndp for that controller, and credit where there are lanes", func(c *config) *string { return &c.Fabric }),
		nameFlag("model", "packet, or flow for a quick approximation by rates", func(c *config) *string { return &c.Model }),
		nameFlag("transport", "rc or ud", func(c *config) *string { return &c.Transport }),
		nameFlag("mode", "switch, multicast or fanout", func(c *config) *string { return &c.Mode }),
		count.flag("replicas", "receivers of the stream", func(c *config) *int { return &c.Replicas }),
		count.flag("senders", "hosts that send", func(c *config) *int { return &c.Senders }),
		count.flag("receivers", "hosts that the tenants send to, in turn", func(c *config) *int { return &c.Receivers }),
		parted(weight).flag("weights", weighted, func(c *config) *[]float64 { return &c.Weights }),
		parted(count).flag("flows", "that each sender opens; the last number stands for the rest", func(c *config) *[]int { return &c.Flows }),
		duration.flag("stagger", "between two senders' starts", func(c *config) *time.Duration { return &c.Stagger }),
		count.flag("priorities", "each with a sender and a receiver", func(c *config) *int { return &c.Priorities }),
		count.flag("stopped", "priorities whose receivers stop", func(c *config) *int { return &c.Stopped }),
		share.flag("drain", "of its link that such a receiver still takes", func(c *config) *float64 { return &c.Drain }),
		nameFlag("placement", "of ranks on hosts: ordered or random", func(c *config) *string { return &c.Placement }),
		size.flag("segment", "the most in one message of a schedule, or 0 for no limit", func(c *config) *cc.Bytes { return &c.Segment }),
		offered,
		share.flag("hot-share", "of the hosts that send to a hotspot", func(c *config) *float64 { return &c.HotShare }),
		count.flag("shift", "how many hosts further on each one sends (default half of them)", func(c *config) *int { return &c.Shift }),
		share.flag("loss", "data packets lost at random, or on a trim fabric trimmed", func(c *config) *float64 { return &c.Loss }),
		share.flag("ack-loss", "acknowledgements and other control packets lost at random", func(c *config) *float64 { return &c.AckLoss }),
		workload.flag("workload", "message sizes: mixed, calls, small, or a file of weights or a CDF", func(c *config) **sim.Workload { return &c.Workload }),
		share.flag("load", loaded, func(c *config) *float64 { return &c.Load }),
		size.flag("size", "of the vector, or of each flow; the run then lasts until they end", func(c *config) *cc.Bytes { return &c.Size }).
			then(func(c *config) {
				if c.Size > 0 {
					c.Duration = 0
				}
			}),
		seed.flag("seed", "decides all that is random", func(c *config) *uint64 { return &c.Seed }),
		duration.flag("duration", "virtual time; unless set, a workload offers a million packets or 50,000 messages, and an allreduce runs once",
			func(c *config) *time.Duration { return &c.Duration }),

		topologyFlag(among("topology") + ", or a file of HPCC's or htsim's"),
		count.flag("hosts", "at least this many, since the topology rounds up; the ranks of an allreduce", func(c *config) *int { return &c.Hosts }),
		parted(count).flag("shape", "in place of --hosts: p:a:h of a dragonfly, q:p of a Slim Fly, or the sides of a torus or KNS", func(c *config) *[]int { return &c.Shape }),
		count.flag("dimensions", "of a torus or KNS", func(c *config) *int { return &c.Dimensions }),
		count.flag("leaves", "of a leaf-spine", func(c *config) *int { return &c.Leaves }),
		count.flag("spines", "of a leaf-spine", func(c *config) *int { return &c.Spines }),
		count.flag("levels", "of a BCube", func(c *config) *int { return &c.Levels }),
		count.flag("gpus", "hosts in each server of a rail fabric", func(c *config) *int { return &c.GPUs }),
		distance.flag("distance", "between a dumbbell's switches", func(c *config) *float64 { return &c.Distance }),
		rate.flag("rate", "speed of the hosts' links", func(c *config) *cc.Rate { return &c.Rate }),
		rate.flag("trunk-rate", "speed of links between switches (default --rate; twice that in victim and longhaul)", func(c *config) *cc.Rate { return &c.TrunkRate }),
		rate.flag("inside-rate", "speed of a GPU's link inside its server (default 4 times --rate)", func(c *config) *cc.Rate { return &c.InsideRate }),
		duration.flag("delay", "of each link, one way", func(c *config) *time.Duration { return &c.Delay }),
		size.flag("buffer", "shared by each switch's ports", func(c *config) *cc.Bytes { return &c.Buffer }).
			then(func(c *config) { c.PortBuffer = 0 }),
		size.flag("port-buffer", "for each input of a switch, in place of a shared one", func(c *config) *cc.Bytes { return &c.PortBuffer }),
		nameFlag("routing", among("routing"), func(c *config) *string { return &c.Routing }),
		threshold.flag("threshold", "that dfar adds to other ports than dmodk's: a number, inf or learned", func(c *config) *float64 { return &c.Threshold }),
		nameFlag("queuing", among("queuing")+" (default single, or bbq if there are lanes to spare)", func(c *config) *string { return &c.Queuing }),
		count.flag("lanes", "of each link of a credit fabric (default what --routing and --queuing need)", func(c *config) *int { return &c.Lanes }),
		nameFlag("class-lanes", "of h3lq's service classes: separate or shared", func(c *config) *string { return &c.ClassLanes }),
		number.flag("speedup", "how much faster than its link a credit fabric's input passes packets on", func(c *config) *float64 { return &c.Speedup }),
		share.flag("failed-links", "of a tree's links between switches that are down from the start", func(c *config) *float64 { return &c.FailedLinks }),
		size.flag("ecn-min", "queue at which marking starts (default --ecn-max / 40)", func(c *config) *cc.Bytes { return &c.Marking.Min }),
		size.flag("ecn-max", "queue beyond which all is marked (default 200KB for each 40Gbps)", func(c *config) *cc.Bytes { return &c.Marking.Max }),
		share.flag("ecn-chance", "of a mark, at --ecn-max", func(c *config) *float64 { return &c.Marking.Chance }),
		share.flag("slow-link", "of its rate that one link between switches has", func(c *config) *float64 { return &c.SlowLink }),
		duration.flag("fail-at", "when the busiest link between switches fails", func(c *config) *time.Duration { return &c.FailAt }),
		duration.flag("reroute", "how long routes take to avoid it", func(c *config) *time.Duration { return &c.Reroute }),

		nameFlag("host", "nic, or socket for the bursts and delayed ACKs of the soft device", func(c *config) *string { return &c.Host }),
		mtu.flag("mtu", "payload of a packet", func(c *config) *int { return &c.MTU }),
		size.flag("window", "the most that a flow has in flight", func(c *config) *cc.Bytes { return &c.Window }),
		nameFlag("tuning", "fabric for parameters that follow its rate and round trip, or none for the defaults", func(c *config) *string { return &c.Tuning }),
		count.flag("threads", "the most to use, which changes no result (default all cores)", func(c *config) *int { return &c.Threads }),
	}
}
