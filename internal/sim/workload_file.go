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
	"strconv"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxMessage      = 1 << 36
	maxWorkloadFile = 16 << 20
)

// LoadWorkload returns a built-in workload, or reads a file whose lines each have
// a size in bytes and either its weight or the share of messages up to that size.
// form is "weights" or "cdf", or empty to tell them apart by the numbers.
func LoadWorkload(name, form string) (*Workload, error) {
	if i := slices.IndexFunc(builtIn, func(w *Workload) bool { return w.Name == name }); i >= 0 {
		return builtIn[i], nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("it is neither mixed nor calls, and no file: %w", err)
	}
	defer file.Close()
	w, err := readWorkload(file, form)
	if err != nil {
		return nil, err
	}
	w.Name = filepath.Base(name)
	return w, nil
}

func readWorkload(r io.Reader, form string) (*Workload, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, textunicode.BOMOverride(transform.Nop)), maxWorkloadFile+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxWorkloadFile {
		return nil, errors.New("it is over 16 MiB; give a distribution, not a trace")
	}
	rows, lines, err := parseRows(string(text))
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(rows, func(p point) bool { return p.size > 0 && p.share > 0 }) {
		return nil, errors.New(`it has no line with a size and a share above 0, such as "1024 0.25"`)
	}
	switch cmp.Or(form, guessForm(rows)) {
	case "weights":
		return &Workload{points: weighted(rows)}, nil
	case "cdf":
		for i := 1; i < len(rows); i++ {
			if rows[i].size < rows[i-1].size || rows[i].share < rows[i-1].share {
				return nil, fmt.Errorf("line %d: the sizes and shares of a CDF must not fall", lines[i])
			}
		}
		return &Workload{points: normalised(rows), continuous: true}, nil
	case "":
		return nil, errors.New("its second column is nearly a CDF, which rises to 1 or 100; " +
			"mend it, or say what it is with --workload-form weights or cdf")
	}
	return nil, fmt.Errorf("its form is weights or cdf, not %q", form)
}

// guessForm returns "" if the rows may be a damaged CDF.
func guessForm(rows []point) string {
	whole := func(x, tolerance float64) bool { return math.Abs(x-1) <= tolerance || math.Abs(x/100-1) <= tolerance }
	first, last := rows[0].share, rows[len(rows)-1].share
	var sum float64
	var rises, falls int
	for i, row := range rows {
		if sum += row.share; i > 0 && row.share > rows[i-1].share {
			rises++
		} else if i > 0 && row.share < rows[i-1].share {
			falls++
		}
	}
	switch {
	case rises > 0 && falls == 0 && whole(last, 0.001):
		return "cdf"
	case whole(sum, 0.01):
		return "weights"
	case last > first && whole(last, 0.001),
		falls == 0 && (rises >= 3 || rises > 0 && whole(last, 0.05)),
		falls >= 3 && rises == 0 && whole(first, 0.001):
		return ""
	}
	return "weights"
}

// parseRows skips comments, and titles above the first row.
func parseRows(text string) (rows []point, lines []int, err error) {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		fields := splitFields(line)
		if len(fields) == 0 || len(rows) == 0 && !strings.ContainsAny(fields[0][:1], "0123456789+-.") {
			continue
		}
		row, err := parseRow(fields)
		if err != nil {
			return nil, nil, fmt.Errorf("line %d, %.60q: %w", i+1, strings.TrimSpace(line), err)
		}
		rows, lines = append(rows, row), append(lines, i+1)
	}
	return rows, lines, nil
}

// splitFields takes commas for separators, unless something else parts the columns.
func splitFields(line string) []string {
	separates := func(r rune) bool { return unicode.IsSpace(r) || r == ';' || r == '"' || r == '|' }
	var fields []string
	for _, field := range strings.FieldsFunc(line, separates) {
		if field = strings.Trim(field, ","); field != "" && field != "%" {
			fields = append(fields, field)
		}
	}
	if len(fields) == 1 {
		return strings.FieldsFunc(fields[0], func(r rune) bool { return r == ',' })
	}
	return fields
}

func parseRow(fields []string) (point, error) {
	if len(fields) != 2 {
		return point{}, errors.New("want two columns, a size in bytes and then a share")
	}
	size, err := strconv.ParseFloat(fields[0], 64)
	// 1.000 and 1.500 may be thousands, and no message has part of a byte.
	_, decimals, _ := strings.Cut(fields[0], ".")
	if err != nil || !(size >= 0 && size <= maxMessage) || size != math.Trunc(size) || decimals == "000" {
		return point{}, errors.New("the first column, the size, must be a whole number of bytes up to 64 GiB, without separators")
	}
	text, percent := strings.CutSuffix(fields[1], "%")
	if whole, rest, _ := strings.Cut(text, ","); len(rest) == 3 && whole != "0" {
		return point{}, errors.New("the comma may mark thousands or decimals; drop it, or use a point")
	}
	share, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	if err != nil || !(share >= 0 && share <= 1e18) {
		return point{}, errors.New("the share must be a number, and not negative")
	}
	if percent {
		share /= 100
	}
	return point{size, share}, nil
}
