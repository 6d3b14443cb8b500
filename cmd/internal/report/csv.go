package report

import (
	"encoding/csv"
	"io"
	"strconv"
	"time"
)

// CSV writes a line for each flow that has a size, after the settings of its run.
func CSV(out io.Writer, runs []Run) error {
	var titles []string
	for _, s := range runs[0].Settings {
		titles = append(titles, s.Name)
	}
	w := csv.NewWriter(out)
	_ = w.Write(append(titles, "flow", "from", "to", "class", "bytes", "start_us", "fct_us", "slowdown", "finished")) // Error has it
	microseconds := func(d time.Duration) string { return strconv.FormatFloat(float64(d)/1e3, 'f', -1, 64) }
	for _, r := range runs {
		var line []string
		for _, s := range r.Settings {
			line = append(line, s.Value)
		}
		for i, m := range r.Trace.Messages {
			_ = w.Write(append(line[:len(r.Settings)],
				strconv.Itoa(i), strconv.Itoa(m.From), strconv.Itoa(m.To), m.Controller, strconv.FormatInt(m.Size, 10),
				microseconds(m.Start), microseconds(m.Latency), strconv.FormatFloat(m.Slowdown, 'f', 4, 64), strconv.FormatBool(m.Finished)))
		}
	}
	w.Flush()
	return w.Error()
}
