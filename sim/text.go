package sim

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLines = 4_000_000

var errTooLong = errors.New("it is too long")

// readLines returns a text's lines, less their comments.
func readLines(r io.Reader, most int) ([]string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, textunicode.BOMOverride(transform.Nop)), int64(most)+1))
	if err != nil {
		return nil, err
	} else if len(text) > most {
		return nil, fmt.Errorf("%w; the limit is %d MiB", errTooLong, most>>20)
	}
	lines := strings.SplitN(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n", maxLines+2)
	if len(lines) > maxLines+1 {
		return nil, fmt.Errorf("%w; the limit is %d lines", errTooLong, maxLines)
	}
	for i, line := range lines {
		lines[i], _, _ = strings.Cut(line, "#")
	}
	return lines, nil
}

// maxFile bounds a file of traffic or of a topology.
const maxFile = 128 << 20

// A record is a line that is not empty.
type record struct {
	line   int
	text   string
	fields []string
}

func (r record) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d, %.60q: %w", r.line, r.text, fmt.Errorf(format, args...))
}

func readRecords(name string) ([]record, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines, err := readLines(file, maxFile)
	var records []record
	for i, line := range lines {
		text := line
		if strings.Contains(line, ";") { // commas then mark decimals
			text = strings.ReplaceAll(line, ",", ".")
		}
		fields := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;"|`, r) })
		if len(fields) > 0 {
			records = append(records, record{i + 1, strings.TrimSpace(line), fields})
		}
	}
	return records, err
}

// skipTitles drops the records before the first that starts with a number.
func skipTitles(records []record) []record {
	for len(records) > 0 && !isNumeric(records[0].fields[0]) {
		records = records[1:]
	}
	return records
}

// A numbers reads the numbers of a record, and keeps the first mistake.
type numbers struct {
	record
	err error
}

// whole reads a number from least to most. Generators write some as 2e6.
func (n *numbers) whole(what, text string, least, most int64) int64 {
	x := n.real(what, text, float64(least), float64(most))
	if n.err == nil && (x != float64(int64(x)) || strings.HasSuffix(text, ".000")) {
		n.err = n.errorf("%s must be a whole number without separators, not %.20q", what, text)
	}
	return int64(x)
}

func (n *numbers) real(what, text string, least, most float64) float64 {
	x, err := strconv.ParseFloat(text, 64)
	if err == nil && least <= x && x <= most {
		return x
	}
	if n.err == nil {
		n.err = n.errorf("%s must be a number from %.12g to %.12g, not %.20q", what, least, most, text)
	}
	return least
}
