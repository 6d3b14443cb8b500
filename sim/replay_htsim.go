package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

func isConnection(r record) bool {
	return isNumeric(r.fields[0]) && strings.Contains(r.fields[0], "->")
}

// readMatrix reads a connection matrix of htsim.
func (t *Traffic) readMatrix(records []record, startUnit string) error {
	unit, known := map[string]float64{"ps": 1e-3, "ns": 1, "us": 1e3}[cmp.Or(strings.ToLower(startUnit), "ps")]
	if !known {
		return fmt.Errorf("--start-unit must be ps, ns or us, not %q", startUnit)
	}
	t.byHost, t.triggers = true, map[int64]*trigger{}
	promised, begun := int64(-1), false
	for _, r := range records {
		n, word := numbers{record: r}, strings.ToLower(r.fields[0])
		switch {
		case isConnection(r):
			n.err = t.readConnection(&n, unit)
		case word == "trigger":
			t.readTrigger(&n)
		case word == "failure":
			return r.errorf("failed links are not read from a matrix; drop the line, and try --fail-at")
		case word == "nodes" && len(r.fields) == 2:
			t.nodes = max(t.nodes, int(n.whole("Nodes", r.fields[1], 2, maxHosts)))
		case word == "connections" && len(r.fields) == 2:
			promised = n.whole("Connections", r.fields[1], 1, maxFile)
		case word == "triggers", word == "failures":
		case begun:
			return r.errorf(`want a connection such as "0->1 start 0 size 2000000", or a trigger`)
		default:
			continue // a title
		}
		if n.err != nil {
			return n.err
		}
		begun = true
	}
	if promised >= 0 && promised != int64(len(t.flows)) {
		return fmt.Errorf("it promises %d connections, and has %d", promised, len(t.flows))
	}
	for _, f := range t.flows {
		for _, id := range [...]int64{f.after, f.landed, f.acknowledged} {
			if id != 0 && t.triggers[id] == nil {
				return fmt.Errorf(`it uses trigger %d, and has no line such as "trigger id %[1]d oneshot"`, id)
			}
		}
	}
	if startUnit == "" && t.hasStarts {
		t.warnings = append(t.warnings, "the starts in "+t.Name+" were read as picoseconds; some versions of htsim mean --start-unit us")
	}
	return nil
}

// pairs reads the words after a line's first. Those among alone have no value.
func (n *numbers) pairs(alone ...string) map[string]string {
	values := map[string]string{}
	for rest := n.fields[1:]; len(rest) > 0 && n.err == nil; rest = rest[1:] {
		switch word := strings.ToLower(rest[0]); {
		case slices.Contains(alone, word):
			values[word] = ""
		case len(rest) == 1:
			n.err = n.errorf("%.20s has no value", word)
		default:
			values[word], rest = rest[1], rest[1:]
		}
	}
	return values
}

func (t *Traffic) readConnection(n *numbers, unit float64) error {
	var f listed
	values := n.pairs("addon")
	for _, word := range n.fields[1:] {
		word = strings.ToLower(word)
		into := map[string]*int64{"trigger": &f.after, "recv_done_trigger": &f.landed, "send_done_trigger": &f.acknowledged, "prio": &f.priority}[word]
		switch value, isName := values[word]; {
		case !isName, word == "size", word == "id", word == "addon":
		case into != nil:
			*into = n.whole(word, value, 0, math.MaxUint32)
		case word == "start":
			f.start = n.time(value, unit)
			t.hasStarts = t.hasStarts || n.real(word, value, 0, math.MaxFloat64) > 0
		default:
			return n.errorf("a connection has no %.20s", word)
		}
	}
	if _, timed := values["start"]; n.err == nil && (timed == (f.after != 0) || values["size"] == "") {
		return n.errorf("a connection needs a size, and either a start or a trigger")
	}
	from, to, _ := strings.Cut(n.fields[0], "->")
	return t.add(n, f, from, to, values["size"])
}

func (t *Traffic) readTrigger(n *numbers) {
	values := n.pairs("oneshot", "multishot", "barrier")
	has := func(word string) bool {
		_, ok := values[word]
		return ok
	}
	read := &trigger{count: 1, stepwise: has("multishot")}
	if has("barrier") {
		read.count = n.whole("a barrier's count", values["count"], 1, math.MaxUint32)
	} else if n.err == nil && !has("oneshot") && !has("multishot") {
		n.err = n.errorf("a trigger is oneshot, multishot or barrier")
	}
	t.triggers[n.whole("a trigger's id", values["id"], 1, math.MaxUint32)] = read
}
