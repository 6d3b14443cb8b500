package doctor

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

const largestMTU = 4096

// symptoms explain a port's counters, in the spellings of mlx5, rxe and the
// InfiniBand standard. Others, such as those of ECN, count a fabric at work.
var symptoms = []struct {
	counter *regexp.Regexp
	advice  string
}{
	{
		regexp.MustCompile(`symbol_error|link_error|link_downed|link_integrity|port_rcv_errors|icrc`),
		"damaged packets or a lost link (%s): if these grow, check the cable and the transceivers",
	},
	{
		regexp.MustCompile(`seq_err|out_of_seq|ack_timeout|retry_err|retry_exceeded|xmit_discards`),
		"lost packets (%s): if these grow, set up PFC or ECN in the fabric and name its class with tclass or sl, " +
			"or choose a controller with cc",
	},
}

// diagnose lists the problems that the rest of the report shows.
func (r *Report) diagnose() []string {
	problems := []string{}
	if r.NoPorts != "" {
		problems = append(problems, r.NoPorts)
	}
	for _, p := range r.Ports {
		problems = append(problems, diagnosePort(p)...)
	}
	// The soft device locks no memory.
	if len(r.Ports) > 0 && r.Memlock != nil && *r.Memlock < verbs.AmpleMemlock {
		problems = append(problems, fmt.Sprintf("the memlock limit is %s, and under %s connections on an RDMA device are fewer and slower: "+
			"raise it with `ulimit -l unlimited` (memlock in /etc/security/limits.conf, LimitMEMLOCK=infinity for systemd, "+
			"--ulimit memlock=-1 for Docker)", size(*r.Memlock), size(verbs.AmpleMemlock)))
	}
	problems = append(problems, r.UDP.diagnose()...)

	for _, skip := range r.Connection.Skipped {
		// The causes carry their own fixes, and some have been found above.
		if !slices.Contains(problems, skip.Cause) {
			problems = append(problems, skip.Way+": "+skip.Cause)
		}
	}
	if !r.Works() {
		problems = append(problems, r.Connection.Error)
	}
	return problems
}

func diagnosePort(p ibverbs.PortInfo) (problems []string) {
	name := fmt.Sprintf("%s port %d", p.Device, p.Number)
	switch {
	case p.Problem != "":
		problems = append(problems, p.Problem)
	case p.MTU < largestMTU && p.LinkLayer == "Ethernet":
		problems = append(problems, fmt.Sprintf("%s has an MTU of %d, and %d is faster: if the whole fabric takes jumbo frames, "+
			"run `sudo ip link set %s mtu 9000`", name, p.MTU, largestMTU, netdev(p)))
	case p.MTU < largestMTU:
		problems = append(problems, fmt.Sprintf("%s has an MTU of %d, and %d is faster: raise it in the subnet manager",
			name, p.MTU, largestMTU))
	}
	for _, s := range symptoms {
		seen := maps.Clone(p.Errors)
		maps.DeleteFunc(seen, func(counter string, _ uint64) bool { return !s.counter.MatchString(counter) })
		if len(seen) > 0 {
			problems = append(problems, name+" has counted "+fmt.Sprintf(s.advice, counters(seen)))
		}
	}
	return problems
}

func netdev(p ibverbs.PortInfo) string {
	for _, gid := range p.GIDs {
		if gid.Netdev != "" {
			return gid.Netdev
		}
	}
	return "NETDEV"
}

func (u *UDP) diagnose() (problems []string) {
	if u.Error != "" {
		return []string{"the soft device has no socket (" + u.Error + "): bring loopback up, and let this process use UDP"}
	}
	switch {
	case u.Window < verbs.MaxWindow:
		problems = append(problems, fmt.Sprintf("the UDP receive buffer holds the soft device's window to %s of %s, which slows large messages: %s",
			size(u.Window), size(verbs.MaxWindow), bufferFix))
	case u.SendBuffer < 2*u.Window: // half of a buffer is the kernel's overhead
		problems = append(problems, fmt.Sprintf("the UDP send buffer of %s is too small for the soft device's window of %s, so bursts may be dropped: %s",
			size(u.SendBuffer), size(u.Window), bufferFix))
	}
	if !u.GSO || !u.GRO {
		problems = append(problems, "without GSO and GRO the soft device makes a system call for each packet: "+offloadFix)
	}
	return problems
}
