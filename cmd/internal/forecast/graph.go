// Package forecast predicts the timeline of a training step from a graph of its operators, as we
// read the abstract of Astral's Seer. It simulates no packets of the step itself. Collectives take
// the time of a formula whose constants are fitted to a few short runs of the simulator.
package forecast

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/verbatim-rpc/verbatim/internal/spelling"
)

const (
	maxFile = 64 << 20
	// maxEvents bounds the operators times their ranks.
	maxEvents = 1 << 21
	maxRank   = 1 << 24
)

// A Kind is what an operator does.
type Kind string

// The kinds. All but Compute take the network stream.
const (
	Compute       Kind = "compute"
	AllReduce     Kind = "allreduce"
	ReduceScatter Kind = "reduce-scatter"
	AllGather     Kind = "allgather"
	AllToAll      Kind = "all-to-all"
	// Send goes from its first rank to its second, and takes only the first one's stream.
	Send Kind = "send"
)

var kinds = []Kind{Compute, AllReduce, ReduceScatter, AllGather, AllToAll, Send}

// An Operator starts when those that it comes after have ended, and its ranks' streams are free.
type Operator struct {
	Name  string   `json:"name"`
	Kind  Kind     `json:"kind"`
	Ranks []int    `json:"ranks"`
	After []string `json:"after"`
	// Computing takes the longest of Time, in microseconds, and the times for its Flops and its Memory traffic.
	Time   float64 `json:"time_us"`
	Flops  float64 `json:"flops"`
	Memory float64 `json:"memory_bytes"`
	// Bytes is the whole vector of a collective.
	Bytes float64 `json:"bytes"`

	// inputs are the indices of After.
	inputs []int
	// members take part in a collective. Ranks may show only one of them, if the rest do the same.
	members group
}

// A group is so many ranks, which lie from first to last.
type group struct{ size, first, last int }

// A Graph is the operators of one step.
type Graph struct {
	Operators []Operator `json:"operators"`
}

// Load reads a graph from a file of JSON.
func Load(name string) (*Graph, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxFile {
		return nil, errors.New("it is over 64 MiB")
	}
	g, decoder := new(Graph), json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(g); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
		}
		return nil, fmt.Errorf(`%w; want JSON such as {"operators": [{"name": "a", "ranks": [0, 1], "time_us": 100}]}`, err)
	}
	if decoder.More() {
		return nil, errors.New("something follows the graph; keep one in each file")
	}
	return g, g.resolve()
}

func (g *Graph) resolve() error {
	places, events := map[string]int{}, 0
	for i := range g.Operators {
		op := &g.Operators[i]
		if _, taken := places[op.Name]; taken || op.Name == "" {
			return fmt.Errorf("operator %d, %.40q, needs a name that no other has", i+1, op.Name)
		}
		if err := op.check(); err != nil {
			return fmt.Errorf("operator %.40q: %w", op.Name, err)
		}
		places[op.Name], events = i, events+len(op.Ranks)
		op.members = group{len(op.Ranks), slices.Min(op.Ranks), slices.Max(op.Ranks)}
	}
	if events == 0 || events > maxEvents {
		return fmt.Errorf("its operators times their ranks must be from 1 to %d, not %d", maxEvents, events)
	}
	for i := range g.Operators {
		op := &g.Operators[i]
		for _, name := range op.After {
			place, known := places[name]
			if !known {
				return fmt.Errorf("operator %.40q comes after %.40q, and none has that name", op.Name, name)
			}
			op.inputs = append(op.inputs, place)
		}
	}
	return nil
}

func (op *Operator) check() error {
	op.Kind = spelling.Name(op.Kind, kinds...)
	if op.Kind == "" {
		op.Kind = Compute
	}
	work := max(op.Time, op.Flops, op.Memory)
	switch distinct := slices.Compact(slices.Sorted(slices.Values(op.Ranks))); {
	case !slices.Contains(kinds, op.Kind):
		return fmt.Errorf("its kind must be one of %v, not %.40q", kinds, op.Kind)
	case len(distinct) == 0 || len(distinct) < len(op.Ranks) || distinct[0] < 0 || distinct[len(distinct)-1] >= maxRank:
		return fmt.Errorf("it needs ranks from 0 to %d, and each only once", maxRank-1)
	case min(op.Time, op.Flops, op.Memory, op.Bytes) < 0 || max(work, op.Bytes) > 1e24:
		return errors.New("its amounts must be from 0 to 1e24")
	case op.Kind == Compute && (op.Bytes > 0 || work == 0):
		return errors.New("it computes, so give it time_us, flops or memory_bytes, and no bytes; or give it another kind")
	case op.Kind != Compute && (work > 0 || op.Bytes == 0):
		return errors.New("it communicates, so give it bytes, and no time_us, flops or memory_bytes")
	case op.Kind == Send && len(op.Ranks) != 2:
		return errors.New("a send has two ranks, its sender and its receiver")
	}
	return nil
}
