package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/terminal"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// String lays the report out for a person.
func (r *Report) String() string {
	var p page
	p.heading("RDMA devices")
	if len(r.Ports) == 0 {
		p.line("none")
	}
	for _, port := range r.Ports {
		p.port(port)
	}
	if r.Memlock == nil {
		p.line("locked memory: unlimited")
	} else {
		p.line("locked memory: %s", size(*r.Memlock))
	}

	p.heading("Soft device")
	p.udp(r.UDP)

	if c := r.Connection; c.Own {
		p.heading("Connection to a server of its own on loopback")
	} else {
		p.heading("Connection to " + c.Target)
	}
	if r.Works() {
		p.line("%s", r.Connection.Summary)
		p.class("", r.Connection.TrafficClass, r.Connection.ClassOrigin)
	} else {
		p.line("failed")
	}
	for _, skip := range r.Connection.Skipped {
		p.line("not %s: %s", skip.Way, skip.Cause)
	}

	p.heading("Problems")
	if len(r.Problems) == 0 {
		p.line("none")
	}
	for _, problem := range r.Problems {
		p.line("- %s", problem)
	}
	return p.String()
}

type page struct{ strings.Builder }

func (p *page) heading(text string) {
	if p.Len() > 0 {
		p.WriteString("\n")
	}
	p.WriteString(text + "\n")
}

// line may be given a server's words.
func (p *page) line(format string, args ...any) {
	p.WriteString("  " + terminal.Line(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) port(port ibverbs.PortInfo) {
	facts := []string{port.State, port.LinkLayer}
	if port.LID != 0 {
		facts = append(facts, fmt.Sprint("LID ", port.LID))
	}
	if port.MTU != 0 {
		facts = append(facts, fmt.Sprint("MTU ", port.MTU))
	}
	if port.Rate != "" {
		facts = append(facts, port.Rate)
	}
	p.line("%s port %d: %s", port.Device, port.Number, strings.Join(facts, ", "))
	for _, gid := range port.GIDs {
		text := gid.Address.String()
		if gid.RoCEv2 {
			text += ", RoCEv2"
		}
		if gid.Netdev != "" {
			text += ", on " + gid.Netdev
		}
		p.line("  GID %d: %s", gid.Index, text)
	}
	p.class("  ", port.TrafficClass, port.ClassOrigin)
	p.line("  error counters: %s", counters(port.Errors))
}

func (p *page) class(indent string, class uint8, origin string) {
	if origin != "" {
		p.line("%straffic class %d (DSCP %d), since %s", indent, class, class>>2, origin)
	}
}

func (p *page) udp(u UDP) {
	if u.Error != "" {
		p.line("unusable")
		return
	}
	onOff := map[bool]string{true: "on", false: "off"}
	p.line("UDP buffers: receive %s, send %s, for a window of %s", size(u.ReceiveBuffer), size(u.SendBuffer), size(u.Window))
	p.line("offloads: GSO %s, GRO %s", onOff[u.GSO], onOff[u.GRO])
	if u.Errors != nil {
		p.line("UDP error counters, of all programs: %s", counters(u.Errors))
	}
}

func counters(values map[string]uint64) string {
	if len(values) == 0 {
		return "all zero"
	}
	var list []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		list = append(list, fmt.Sprint(name, " ", values[name]))
	}
	return strings.Join(list, ", ")
}

func size[Bytes ~int | ~int64](n Bytes) string {
	if n > 0 && n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d KiB", n>>10)
}
