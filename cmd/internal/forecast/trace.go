package forecast

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
)

// An event is one of the Trace Event Format. A rank is a process there, and its streams are threads.
type event struct {
	Name     string         `json:"name"`
	Category Kind           `json:"cat,omitempty"`
	Phase    string         `json:"ph"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Start    float64        `json:"ts"`
	Length   float64        `json:"dur"`
	Args     map[string]any `json:"args,omitempty"`
}

// ids returns those of a stream. Perfetto keeps 0 for the idle task, and wants each thread's to be unique.
func (s stream) ids() (process, thread int) {
	if s.network {
		return 2*s.rank + 1, 2*s.rank + 2
	}
	return 2*s.rank + 1, 2*s.rank + 1
}

// WriteTrace writes the timeline as JSON that Perfetto and chrome://tracing open.
func (t *Timeline) WriteTrace(out io.Writer) error {
	var events []event
	name := func(what string, s stream, name string) {
		process, thread := s.ids()
		events = append(events, event{Name: what, Phase: "M", Process: process, Thread: thread, Args: map[string]any{"name": name}})
	}
	for _, rank := range t.ranks() {
		name("process_name", stream{rank: rank}, fmt.Sprint("rank ", rank))
		name("thread_name", stream{rank, false}, "compute")
		name("thread_name", stream{rank, true}, "network")
	}
	for _, s := range t.spans {
		// Whole microseconds would lose short operators, and finer ones could overlap once they are rounded.
		start, end := math.Round(s.start*8)/8, math.Round(s.end*8)/8
		e := event{Name: s.op.Name, Category: s.op.Kind, Phase: "X", Start: start, Length: end - start}
		e.Process, e.Thread = s.ids()
		if s.network {
			e.Args = map[string]any{"bytes": s.op.Bytes, "ranks": s.op.members.size}
		}
		events = append(events, e)
	}
	return json.NewEncoder(out).Encode(map[string]any{"traceEvents": events, "displayTimeUnit": "ms"})
}
