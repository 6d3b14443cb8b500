package sim

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxWorkloadFile = 16 << 20

// A table is the numbers in a workload's file.
type table struct {
	// mean is a number that stands alone above the rows, as in Homa's files, or 0.
	mean float64
	// rows has the first and the last of the columns, and lines the rows' places in the file.
	rows  []point
	lines []int
	// columns is 2, or 3 as in pFabric's files, whose middle column is all ones.
	columns     int
	onesBetween bool
}

func (t *table) largest() float64 {
	return slices.MaxFunc(t.rows, func(a, b point) int { return cmp.Compare(a.size, b.size) }).size
}

// readTable skips comments, and titles above the first row.
func readTable(r io.Reader) (*table, error) {
	lines, err := readLines(r, maxWorkloadFile)
	if errors.Is(err, errTooLong) {
		return nil, fmt.Errorf("%w, so give a distribution, not a trace", err)
	} else if err != nil {
		return nil, err
	}
	t, sizeIsLast := &table{onesBetween: true}, false
	for i, line := range lines {
		fields := splitFields(line)
		if len(fields) == 0 {
			continue
		}
		if len(t.rows) == 0 && isTitle(line, fields) {
			sizeIsLast = shareThenSize.MatchString(line)
			continue
		}
		if numbers := splitFields(note.ReplaceAllString(line, "")); len(numbers) >= 2 {
			fields = numbers
		}
		if sizeIsLast {
			slices.Reverse(fields)
		}
		if err := t.add(i+1, fields); err != nil {
			return nil, fmt.Errorf("line %d, %.60q: %w", i+1, strings.TrimSpace(line), err)
		}
	}
	if !slices.ContainsFunc(t.rows, func(p point) bool { return p.size > 0 && p.share > 0 }) {
		return nil, errors.New(`it has no line with a size and a share above 0, such as "1024 0.25"`)
	}
	smaller := func(p point) bool { return p.size <= t.mean }
	outside := t.mean > t.largest() || !slices.ContainsFunc(t.rows, smaller)
	if form := t.guessForm(); t.mean > 0 && (form == "weights" || form == "cdf" && outside) {
		return nil, fmt.Errorf("%v stands alone above the rows, and is not the mean of a CDF of theirs; give it a share, or drop it", t.mean)
	}
	return t, nil
}

// note matches words at the end of a row.
var note = regexp.MustCompile(`[,;|\s"]\pL\D*$`)

// shareThenSize matches the titles of columns that are the other way round.
var shareThenSize = regexp.MustCompile(`(?i)^\W*(cdf|cumul|share|weight|prob|percent|frac).*[,;\t|][^,;\t|]*(size|bytes|packets)`)

// isTitle tells a title from a row, even one whose first cell has been spoilt.
func isTitle(line string, fields []string) bool {
	hasCells := strings.ContainsAny(line, ",;\t") && len(fields) <= 3
	return !isNumeric(fields[0]) && (!hasCells || !isNumeric(fields[len(fields)-1]))
}

func isNumeric(field string) bool {
	first, _ := utf8.DecodeRuneInString(field)
	return unicode.IsDigit(first) || strings.ContainsRune("+-.", first)
}

func (t *table) add(line int, fields []string) (err error) {
	switch first := len(t.rows) == 0; {
	case first && t.mean == 0 && len(fields) == 1:
		t.mean, err = strconv.ParseFloat(strings.Replace(fields[0], ",", ".", 1), 64)
		if err != nil || !(t.mean > 0 && t.mean <= maxMessage) {
			return errors.New("a number alone above the rows is their mean size, which must be above 0 and at most 64 GiB")
		}
		return nil
	case first && len(fields) == 3:
		t.columns = 3
	case first:
		t.columns = 2
	}
	switch {
	case len(fields) != t.columns && t.columns == 3:
		return errors.New("want three columns, as in the first row: a size, a count and a CDF")
	case len(fields) != t.columns:
		return errors.New("want two columns, a size and then a share")
	case t.columns == 3:
		count, _ := strconv.ParseFloat(fields[1], 64)
		t.onesBetween = t.onesBetween && count == 1
	}
	row, err := parseRow(fields[0], fields[t.columns-1])
	t.rows, t.lines = append(t.rows, row), append(t.lines, line)
	return err
}

// splitFields takes commas for separators, unless something else parts the columns.
func splitFields(line string) []string {
	separates := func(r rune) bool { return unicode.IsSpace(r) || r == ';' || r == '"' || r == '|' }
	var fields []string
	for _, field := range strings.FieldsFunc(line, separates) {
		field = strings.Trim(field, ",")
		if field != "" && field != "%" {
			fields = append(fields, field)
		}
	}
	if len(fields) == 1 && !strings.Contains(line, ";") {
		return strings.FieldsFunc(fields[0], func(r rune) bool { return r == ',' })
	}
	return fields
}

func parseRow(sizeText, shareText string) (point, error) {
	size, err := strconv.ParseFloat(sizeText, 64)
	// 1.000 and 1.500 may be thousands, and no message has part of a byte.
	_, decimals, _ := strings.Cut(sizeText, ".")
	if err != nil || !(size >= 0 && size <= maxMessage) || size != math.Trunc(size) || decimals == "000" {
		return point{}, errors.New("the first column, the size, must be a whole number of bytes up to 64 GiB, without separators")
	}
	text, percent := strings.CutSuffix(shareText, "%")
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
