package sim

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/spelling"
)

// latestStart keeps a start within a time.Duration.
const latestStart = 1e18

// LoadTraffic reads the flows of HPCC's ns-3, a connection matrix of htsim, or CSV with the
// columns from, to, bytes and start_us. startUnit is that of a matrix: "ps", "ns", "us", or "" for "ps".
// It tells the layout from the file, and names the line of any mistake. The result is for [Config.Traffic],
// in the scenario replay.
func LoadTraffic(name, startUnit string) (*Traffic, error) {
	records, err := readRecords(name)
	if err != nil {
		return nil, err
	}
	t := &Traffic{Name: filepath.Base(name)}
	isHeader := func(r record) bool { return r.column("from") >= 0 && r.column("to") >= 0 && r.column("bytes") >= 0 }
	switch header := slices.IndexFunc(records, isHeader); {
	case slices.ContainsFunc(records, isConnection):
		err = t.readMatrix(records, startUnit)
	case startUnit != "":
		err = errors.New("--start-unit is for a connection matrix of htsim")
	case header >= 0:
		err = t.readColumns(records[header], records[header+1:])
	default:
		err = t.readFlows(skipTitles(records))
	}
	if err != nil {
		return nil, err
	}
	return t, t.findFirst()
}

func (r record) column(title string) int {
	return slices.IndexFunc(r.fields, func(field string) bool { return spelling.Name(field, title) == title })
}

// add takes the hosts and the size of a flow, whose other numbers n has read.
func (t *Traffic) add(n *numbers, f listed, from, to, size string) error {
	f.from, f.to = int(n.whole("a host", from, 0, maxHosts-1)), int(n.whole("a host", to, 0, maxHosts-1))
	f.size = n.whole("the size", size, 1, maxMessage)
	if n.err == nil && f.from == f.to {
		return n.errorf("a flow must join two different hosts")
	}
	t.flows, t.nodes = append(t.flows, f), max(t.nodes, f.from+1, f.to+1)
	return n.err
}

// readFlows reads HPCC's layout: the number of flows, and a line for each.
func (t *Traffic) readFlows(records []record) error {
	if len(records) == 0 || len(records[0].fields) != 1 {
		return errors.New("it starts neither with the number of flows, as HPCC's files do, nor with the titles from,to,bytes,start_us, " +
			`and has no connection of htsim's such as "0->1 start 0 size 2000000"`)
	}
	n := numbers{record: records[0]}
	count, records := int(n.whole("the number of flows", n.fields[0], 1, maxFile)), records[1:]
	if n.err != nil {
		return n.err
	} else if len(records) < count {
		return fmt.Errorf("its first line promises %d flows, and it has %d", count, len(records))
	}
	for _, r := range records[:count] {
		n, last := numbers{record: r}, len(r.fields)-1
		// The simulator that HPCC's grew from has six columns too: the packets, a start and a stop.
		if last != 4 && last != 5 || last != len(records[0].fields)-1 || strings.Contains(r.fields[last-1], ".") {
			return r.errorf(`want two nodes, a priority, a port, the bytes and the start in seconds, such as "2 1 3 100 5000000 2.0"`)
		}
		if last == 5 {
			n.whole("the port", r.fields[3], 0, math.MaxUint16)
		}
		f := listed{priority: n.whole("the priority", r.fields[2], 0, 255), start: n.time(r.fields[last], float64(time.Second))}
		if err := t.add(&n, f, r.fields[0], r.fields[1], r.fields[last-1]); err != nil {
			return err
		}
	}
	if rest := records[count:]; len(rest) > 0 && isNumeric(rest[0].fields[0]) {
		t.warnings = append(t.warnings, fmt.Sprintf("%s has more flows than the %d of its first line, and they are left out", t.Name, count))
	}
	return nil
}

// time reads a start, whose unit is so many nanoseconds.
func (n *numbers) time(text string, unit float64) time.Duration {
	return time.Duration(math.Round(n.real("the start", text, 0, latestStart/unit) * unit))
}

func (t *Traffic) readColumns(header record, records []record) error {
	from, to, size, start := header.column("from"), header.column("to"), header.column("bytes"), header.column("start_us")
	if i := slices.IndexFunc(header.fields, func(f string) bool { return strings.HasPrefix(strings.ToLower(f), "start") }); i >= 0 && start < 0 {
		return header.errorf("give the starts in microseconds, under the title start_us")
	}
	for _, r := range records {
		if len(r.fields) != len(header.fields) {
			return r.errorf("want the %d columns of the titles, with a point for decimals", len(header.fields))
		}
		n, f := numbers{record: r}, listed{}
		if start >= 0 {
			f.start = n.time(r.fields[start], float64(time.Microsecond))
		}
		if err := t.add(&n, f, r.fields[from], r.fields[to], r.fields[size]); err != nil {
			return err
		}
	}
	return nil
}

func (t *Traffic) findFirst() error {
	first, last := time.Duration(math.MaxInt64), time.Duration(0)
	for _, f := range t.flows {
		if f.after == 0 {
			first, last = min(first, f.start), max(last, f.start)
		}
	}
	t.first = first
	switch {
	case first > last:
		return errors.New("it has no flow that starts at a time")
	case last-first > maxDuration:
		return fmt.Errorf("its starts span %v, and a run can last %v", last-first, maxDuration)
	}
	return nil
}
