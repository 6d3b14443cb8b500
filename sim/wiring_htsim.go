package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// A tier describes the switches of one level of htsim's fat tree, and the links below them.
type tier struct {
	down, up, oversubscribed, bundle int64
	gbps, linkDelay, switchDelay     float64
}

// readTiers reads the layout of htsim's .topo files.
func (w *Wiring) readTiers(records []record) error {
	var hosts, count, podSize int64
	var tiers [3]tier
	t, begun := &tiers[0], false
	for _, r := range records {
		if len(r.fields) != 2 || !isNumeric(r.fields[1]) {
			if begun {
				return r.errorf(`want a name and a number, such as "Radix_Down 8"`)
			}
			continue // a title
		}
		begun = true
		n, key, value := numbers{record: r}, r.fields[0], r.fields[1]
		counts := map[string]*int64{
			"nodes": &hosts, "podsize": &podSize, "radix_down": &t.down, "radix_up": &t.up, "oversubscribed": &t.oversubscribed, "bundle": &t.bundle,
		}
		switch name := strings.ToLower(key); name {
		case "tiers":
			count = n.whole(key, value, 2, 3)
		case "tier":
			t = &tiers[n.whole(key, value, 0, 2)]
		case "downlink_speed_gbps":
			t.gbps = n.real(key, value, 0.01, 10000)
		case "downlink_latency_ns":
			t.linkDelay = n.real(key, value, 0, 1e7)
		case "switch_latency_ns":
			t.switchDelay = n.real(key, value, 0, 1e6)
		case "queue_down", "queue_up":
			w.warnings = []string{w.Name + " sets the size of queues, which --buffer and --port-buffer decide here"}
		default:
			if counts[name] == nil {
				return r.errorf("htsim's topologies have no %.30s", key)
			}
			*counts[name] = n.whole(key, value, 1, maxHosts)
		}
		if n.err != nil {
			return n.err
		}
	}
	if hosts == 0 || count == 0 || podSize == 0 {
		return errors.New("it must give Nodes, Tiers and Podsize")
	}
	for i := range count {
		t := &tiers[i]
		if t.down == 0 || t.gbps == 0 {
			return fmt.Errorf("tier %d must give Radix_Down and Downlink_speed_Gbps", i)
		}
		t.bundle, t.up = max(t.bundle, 1), cmp.Or(t.up, t.down/max(t.oversubscribed, 1))
	}
	return w.layOut(int(hosts), int(podSize), tiers[:count])
}

func (w *Wiring) layOut(hosts, podSize int, tiers []tier) error {
	perLeaf, pods := int(tiers[0].down), hosts/podSize
	leaves, middles := podSize/perLeaf, int(tiers[0].up/tiers[1].bundle)
	cores := 0 // above each switch of the middle tier
	if len(tiers) == 3 {
		cores = int(tiers[1].up / tiers[2].bundle)
	}
	switch {
	case hosts%podSize != 0 || podSize%perLeaf != 0 || len(tiers) == 2 && pods != 1:
		return errors.New("its Nodes must be whole pods, and one with two tiers; a pod must be a multiple of tier 0's Radix_Down")
	case middles == 0 || tiers[1].down != int64(leaves)*tiers[1].bundle:
		return fmt.Errorf("tier 1's Radix_Down must be its Bundle times a pod's %d switches of tier 0, which need a Radix_Up of a Bundle or more", leaves)
	case len(tiers) == 3 && (cores == 0 || tiers[2].down != int64(pods)*tiers[2].bundle):
		return fmt.Errorf("tier 2's Radix_Down must be its Bundle times the %d pods, whose tier 1 needs a Radix_Up of a Bundle or more", pods)
	case int64(pods*leaves)*tiers[0].up+int64(pods*middles*cores)*tiers[len(tiers)-1].bundle > maxCables:
		return fmt.Errorf("it has over %d links", maxCables)
	}
	firstMiddle := hosts + pods*leaves
	firstCore := firstMiddle + pods*middles
	w.isSwitch = append(make([]bool, hosts), slices.Repeat([]bool{true}, firstCore+middles*cores-hosts)...)
	// A packet passes a switch by two links, and each takes half of the switch's latency.
	join := func(level, below, above int) {
		t := tiers[level]
		delay, bundle := t.linkDelay+t.switchDelay/2, int64(1)
		if level > 0 {
			delay, bundle = delay+tiers[level-1].switchDelay/2, t.bundle
		}
		for range bundle {
			w.cables = append(w.cables, fabric.Cable{A: below, B: above, Link: fabric.Link{Rate: cc.Rate(t.gbps) * Gbps, Delay: time.Duration(delay)}})
		}
	}
	for host := range hosts {
		join(0, host, hosts+host/perLeaf)
	}
	for middle := range pods * middles {
		for leaf := range leaves {
			join(1, hosts+middle/middles*leaves+leaf, firstMiddle+middle)
		}
		for core := range cores {
			join(2, firstMiddle+middle, firstCore+middle%middles*cores+core)
		}
	}
	return nil
}
