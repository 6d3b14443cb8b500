package sim

import (
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// tuning returns the parameters that an operator who knows the fabric would give the
// controller. Where its authors published constants they are those, with rates scaled
// to the link and delays added to the round trip. The product's defaults are for
// paths that it knows nothing of, between hosts that stall.
func (c *Config) tuning(k *class, rtt time.Duration) string {
	// Published rates are those on the link, and controllers count payload.
	payload := c.Rate * cc.Rate(c.MTU) / cc.Rate(c.MTU+simhost.HeaderSize+fabric.Overhead)
	line, bdp := formatRate(payload), min(max(payload.BytesIn(rtt), cc.Bytes(c.MTU)), c.Window)
	switch k.controller {
	case "dcqcn":
		return fmt.Sprintf("line_rate=%s initial_window=1GiB loss_cut=0 g=0.00390625 alpha_period=55us increase_period=55us "+
			"cut_interval=0 byte_counter=10MB min_rate=%s rate_ai=%s rate_hai=%s",
			line, formatRate(payload/400), formatRate(payload/1000), formatRate(payload/200))
	case "timely":
		return fmt.Sprintf("line_rate=%s initial_window=1GiB loss_cut=0 spike_filter=off t_low=%v t_high=%v min_rtt=%v delta=%s min_rate=%s",
			line, rtt+50*time.Microsecond, rtt+500*time.Microsecond, max(rtt, 20*time.Microsecond),
			formatRate(payload/1000), formatRate(payload/400))
	case "swift", "stripe":
		return fmt.Sprintf("base_target=%v initial_window=%d ai=1pkt min_window=0.1pkt slow_start_until=0.1pkt spike_filter=off loss_tolerance=0",
			rtt+20*time.Microsecond, bdp)
	case "dctcp":
		return fmt.Sprintf("initial_window=%d ai=1pkt loss_tolerance=0", bdp)
	case "hpcc":
		return fmt.Sprintf("line_rate=%s base_rtt=%v ai=80B loss_cut=0", line, rtt)
	case "udmp":
		return fmt.Sprintf("host_delay=%v initial_window=%d", 2*rtt, bdp)
	case "pcrp":
		return fmt.Sprintf("host_delay=%v initial_window=%d speculative=%d priority_tclass=%d", rtt*5/4, 2*bdp, bdp, priorityClass)
	case "hncc":
		return fmt.Sprintf("host_delay=%v initial_window=%d speculative=%d line_rate=%s", rtt*5/4, 2*bdp, bdp, line)
	case "ndp":
		// A path is a route, and a fat tree has many.
		paths := 256
		if k.recovery == "gbn" {
			paths = 1
		}
		return fmt.Sprintf("line_rate=%s initial_window=%d paths=%d", line, 2*bdp, paths)
	case "srp", "bfrp":
		return fmt.Sprintf("line_rate=%s initial_window=%d speculative_tclass=%d", line, 2*bdp, speculativeClass)
	case "mprdma":
		return fmt.Sprintf("initial_window=%d loss_tolerance=0", bdp)
	}
	return ""
}

func formatRate(r cc.Rate) string {
	if r < Gbps {
		return fmt.Sprintf("%.6gMbps", 1000*r/Gbps)
	}
	return fmt.Sprintf("%.6gGbps", r/Gbps)
}
