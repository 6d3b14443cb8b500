package sim

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

const (
	// Routes in a file's topology are found by search. So each switch has one to each that has
	// hosts, and each of those costs a look at every link.
	maxRoutes, maxSearch = 1 << 26, 1 << 30
	maxCables            = 1 << 21
)

// A Wiring is a topology from a file.
type Wiring struct {
	Name     string
	isSwitch []bool
	cables   []fabric.Cable
	// nodes has each host's number in the file.
	nodes    []int
	hostRate cc.Rate
	warnings []string
}

// LoadWiring reads a topology of HPCC's ns-3, or a fat tree of htsim, for [Config.Wiring]. It tells the
// layout from the file, and refuses one in which some host cannot reach another.
func LoadWiring(name string) (*Wiring, error) {
	records, err := readRecords(name)
	if err != nil {
		return nil, err
	}
	w := &Wiring{Name: filepath.Base(name)}
	if slices.ContainsFunc(records, func(r record) bool { return strings.EqualFold(r.fields[0], "tier") }) {
		err = w.readTiers(records)
	} else {
		err = w.readLinks(skipTitles(records))
	}
	if err != nil {
		return nil, err
	}
	return w, w.findHosts()
}

// readLinks reads HPCC's layout: the numbers of nodes, switches and links, which nodes are switches, and the links.
func (w *Wiring) readLinks(records []record) error {
	if len(records) == 0 || len(records[0].fields) != 3 {
		return errors.New(`its first line must have the numbers of nodes, switches and links, such as "66 1 65"`)
	}
	n := numbers{record: records[0]}
	nodes := n.whole("the number of nodes", n.fields[0], 3, 2*maxHosts)
	switches, links := n.whole("that of switches", n.fields[1], 1, nodes-2), n.whole("that of links", n.fields[2], 2, maxCables)
	w.isSwitch, records = make([]bool, nodes), records[1:]
	for ; switches > 0 && len(records) > 0 && n.err == nil; records = records[1:] {
		n.record = records[0]
		for _, field := range n.fields {
			w.isSwitch[n.whole("a switch", field, 0, nodes-1)] = true
		}
		switches -= int64(len(n.fields))
	}
	if n.err == nil && switches != 0 {
		n.err = n.errorf("the list of switches is not as long as the first line says")
	}
	if n.err != nil {
		return n.err
	}
	if int64(len(records)) < links {
		return fmt.Errorf("its first line promises %d links, and it has %d", links, len(records))
	}
	for _, r := range records[:links] {
		cable, err := readCable(r, nodes)
		if err != nil {
			return err
		}
		w.cables = append(w.cables, cable)
	}
	if rest := records[links:]; len(rest) > 0 && isNumeric(rest[0].fields[0]) {
		w.warnings = append(w.warnings, fmt.Sprintf("%s has more links than the %d of its first line, and they are left out", w.Name, links))
	}
	return nil
}

func readCable(r record, nodes int64) (c fabric.Cable, err error) {
	if len(r.fields) != 4 && len(r.fields) != 5 {
		return c, r.errorf(`want two nodes, a rate, a delay and an error rate, such as "0 1 100Gbps 0.001ms 0"`)
	}
	n := numbers{record: r}
	c.A, c.B = int(n.whole("a node", r.fields[0], 0, nodes-1)), int(n.whole("a node", r.fields[1], 0, nodes-1))
	if len(r.fields) == 5 {
		c.Loss = n.real("the error rate", r.fields[4], 0, 0.9)
	}
	rate, err := spelling.Rate(r.fields[2])
	c.Rate = cc.Rate(rate)
	if err != nil || c.Rate < Gbps/100 || c.Rate > 10000*Gbps {
		return c, r.errorf("the rate must be from 10Mbps to 10Tbps, with its unit")
	}
	c.Delay, err = time.ParseDuration(strings.ToLower(r.fields[3]))
	if err != nil || c.Delay < 0 || c.Delay > 10*time.Millisecond {
		return c, r.errorf("the delay must be up to 10ms, with its unit")
	}
	if n.err == nil && c.A == c.B {
		return c, r.errorf("a link must join two different nodes")
	}
	return c, n.err
}

// findHosts also checks that each can reach every other.
func (w *Wiring) findHosts() error {
	uplinks, next := make([][]int, len(w.isSwitch)), make([][]int, len(w.isSwitch))
	switches, edges := 0, map[int]bool{}
	for _, c := range w.cables {
		if !w.isSwitch[c.B] {
			c.A, c.B = c.B, c.A
		}
		switch {
		case !w.isSwitch[c.B]:
			return fmt.Errorf("the nodes %d and %d are joined, and neither is a switch; put one between them", c.A, c.B)
		case w.isSwitch[c.A]:
			next[c.A], next[c.B] = append(next[c.A], c.B), append(next[c.B], c.A)
		default:
			uplinks[c.A], edges[c.B] = append(uplinks[c.A], c.B), true
			w.hostRate = max(w.hostRate, c.Rate)
		}
	}
	for node, is := range w.isSwitch {
		switch {
		case is:
			switches++
		case len(uplinks[node]) > 1:
			switches, edges[node] = switches+1, true
			fallthrough
		case len(uplinks[node]) == 1:
			w.nodes = append(w.nodes, node)
		}
	}
	if len(w.nodes) < 2 {
		return errors.New("it has fewer than two hosts with a link")
	}
	if switches*len(edges) > maxRoutes || len(w.cables)*len(edges) > maxSearch {
		return errors.New("it has too many switches to search for routes; choose a built-in --topology, whose routes are computed")
	}
	reached := make([]bool, len(w.isSwitch))
	for todo := []int{uplinks[w.nodes[0]][0]}; len(todo) > 0; todo = todo[1:] {
		if s := todo[0]; !reached[s] {
			reached[s], todo = true, append(todo, next[s]...)
		}
	}
	for _, host := range w.nodes {
		if !slices.ContainsFunc(uplinks[host], func(s int) bool { return reached[s] }) {
			return fmt.Errorf("no switches lead from node %d to node %d; add the missing link", w.nodes[0], host)
		}
	}
	return nil
}

func (w *Wiring) hasTrunks() bool { return len(w.cables) > len(w.nodes) }

func (w *Wiring) loses() bool {
	return slices.ContainsFunc(w.cables, func(c fabric.Cable) bool { return c.Loss > 0 })
}

func (w *Wiring) largestBDP() (bdp cc.Bytes) {
	for _, c := range w.cables {
		bdp = max(bdp, c.BDP())
	}
	return bdp
}
