package sim

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/internal/spelling"
)

const maxMessage = 1 << 36

// The payload of a packet in the simulators whose files count packets.
const (
	pFabricPacket = 1460
	homaPacket    = 1442
)

// A Layout says how to read a workload's file. What is left out is told from the file.
type Layout struct {
	// Form is "weights" or "cdf".
	Form string
	// Unit is the bytes that a size of 1 stands for.
	Unit int64
}

// LoadWorkload returns one of the built-in workloads "mixed", "calls" and "small", or reads a file whose
// lines each have a size and either its weight or the share of messages up to that size.
func LoadWorkload(name string, layout Layout) (*Workload, error) {
	if i := slices.IndexFunc(builtIn, func(w *Workload) bool { return strings.EqualFold(w.Name, name) }); i >= 0 {
		if layout.Unit != 0 {
			return nil, errors.New("--workload-unit is for a file")
		}
		return builtIn[i], nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("it is not mixed, calls or small, and no file: %w", err)
	}
	defer file.Close()
	return readWorkload(file, filepath.Base(name), layout)
}

func readWorkload(r io.Reader, name string, layout Layout) (*Workload, error) {
	t, err := readTable(r)
	if err != nil {
		return nil, err
	}
	unit := layout.Unit
	if unit == 0 {
		if unit, err = t.guessUnit(name); err != nil {
			return nil, err
		}
	}
	if unit < 0 || t.largest()*float64(unit) > maxMessage {
		return nil, errors.New("its sizes times --workload-unit must be at most 64 GiB")
	}
	w := &Workload{Name: name, statedMean: t.mean * float64(unit)}
	if unit > 1 {
		w.unit = unit
	}
	for i := range t.rows {
		t.rows[i].size *= float64(unit)
	}
	switch form := cmp.Or(spelling.Name(layout.Form, "weights", "cdf"), t.guessForm()); form {
	case "weights":
		w.points = weighted(t.rows)
	case "cdf":
		for i := 1; i < len(t.rows); i++ {
			if t.rows[i].size < t.rows[i-1].size || t.rows[i].share < t.rows[i-1].share {
				return nil, fmt.Errorf("line %d: the sizes and shares of a CDF must not fall", t.lines[i])
			}
		}
		w.points = normalised(t.rows)
		w.continuous = w.statedMean == 0 || w.spreadFitsBetter()
	case "":
		return nil, fmt.Errorf("its shares, which end at %v, are nearly a CDF, which rises to 1 or 100; "+
			"mend it, or say what it is with --workload-form weights or cdf", t.rows[len(t.rows)-1].share)
	default:
		return nil, fmt.Errorf("its form is weights or cdf, not %q", form)
	}
	return w, nil
}

// spreadFitsBetter reports whether the stated mean is that of sizes spread between the
// points. Homa's simulator draws only the points' own sizes, and its files state that mean.
func (w *Workload) spreadFitsBetter() bool {
	steps, spread := Workload{points: w.points}, Workload{points: w.points, continuous: true}
	return math.Abs(spread.Mean()-w.statedMean) < math.Abs(steps.Mean()-w.statedMean)
}

// guessUnit follows the simulator whose layout the file has.
func (t *table) guessUnit(name string) (int64, error) {
	// pFabric's flows start at a few packets and stay under a gigabyte. Its
	// successors publish the same layout in bytes.
	const fewPackets, mostPackets = 64, 1e6
	startsSmall := slices.ContainsFunc(t.rows, func(p point) bool { return p.size > 0 && p.size < fewPackets })
	switch {
	case t.columns == 2 && t.mean > 0 && strings.HasPrefix(name, "DCTCP_MsgSizeDist"):
		return homaPacket, nil // nothing in the file says so
	case t.columns == 2:
		return 1, nil
	case t.onesBetween && startsSmall && t.largest() <= mostPackets:
		return pFabricPacket, nil
	}
	return 0, errors.New("it has three columns, as pFabric's files of packets do, but not such numbers; " +
		"if they are a size, a count and a CDF, give --workload-unit 1460 for packets or --workload-unit 1 for bytes")
}

// guessForm returns "" if the rows may be a damaged CDF.
func (t *table) guessForm() string {
	rows := t.rows
	whole := func(x, tolerance float64) bool { return math.Abs(x-1) <= tolerance || math.Abs(x/100-1) <= tolerance }
	first, last := rows[0].share, rows[len(rows)-1].share
	var sum float64
	var rises, falls int
	for i, row := range rows {
		sum += row.share
		if i > 0 && row.share > rows[i-1].share {
			rises++
		} else if i > 0 && row.share < rows[i-1].share {
			falls++
		}
	}
	switch {
	case rises > 0 && falls == 0 && whole(last, 0.001):
		return "cdf"
	case t.columns == 3:
		return ""
	case whole(sum, 0.01):
		return "weights"
	case last > first && whole(last, 0.001),
		falls == 0 && (rises >= 3 || rises > 0 && whole(last, 0.05)),
		falls >= 3 && rises == 0 && whole(first, 0.001):
		return ""
	}
	return "weights"
}
