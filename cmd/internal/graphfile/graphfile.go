// Package graphfile reads a graph of decisions, with one edge on each line.
package graphfile

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"

	"github.com/verbatim-rpc/verbatim/internal/pathrec"
)

const maxSize = 1 << 20

var (
	// A word is in quotes, or runs up to a space or an arrow.
	word = regexp.MustCompile(`"[^"]*"|->|(?:[^\s\p{Z}"-]|-[^>\s\p{Z}"]|-$)+`)
	// content is a line up to its comment, and separator its first comma, semicolon or tab. Neither looks inside quotes.
	content   = regexp.MustCompile(`^(?:"[^"]*"|[^#])*`)
	separator = regexp.MustCompile(`^(?:"[^"]*"|[^,;\t"])*([,;\t])`)
	lineEnd   = regexp.MustCompile(`\r\n?|\n`)
	// titles are those of the columns FROM, TO and WEIGHT.
	titles = [...]*regexp.Regexp{regexp.MustCompile(`(?i)^(from|source|src)$`), regexp.MustCompile(`(?i)^(to|target|dst|destination)$`), regexp.MustCompile(`(?i)^weight`)}
)

// Read takes lines of the form FROM TO [WEIGHT]. If the first has cells, as a spreadsheet saves them, all do.
// Under a row of titles the columns may come in any order, and there may be more.
func Read(r io.Reader) (*pathrec.Graph, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, transform.Chain(unicode.BOMOverride(transform.Nop), norm.NFC)), maxSize+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxSize {
		return nil, errors.New("it is over 1 MiB, which no graph within the limits needs")
	}
	lines := lineEnd.Split(string(text), -1)
	for i, line := range lines {
		lines[i] = content.FindString(line)
	}
	l, first := findLayout(lines)
	var edges []pathrec.Edge
	weighted := make(map[string]bool)
	for i := first; i < len(lines); i++ {
		words := l.words(lines[i])
		if len(words) == 0 {
			continue
		}
		edge, err := edgeOf(words)
		if before, seen := weighted[edge.From]; err == nil && seen && before != (len(words) == 3) {
			err = fmt.Errorf("only some of the edges from %q have a weight; give one to all or to none", edge.From)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d, %.60q: %w", i+1, strings.TrimSpace(lines[i]), err)
		}
		edges, weighted[edge.From] = append(edges, edge), len(words) == 3
	}
	return pathrec.New(edges)
}

// A layout says how a line is divided.
type layout struct {
	// comma parts the cells, or is 0 if spaces do.
	comma rune
	// columns has the places of FROM, TO and WEIGHT, if titles name them.
	columns []int
}

// findLayout also returns the line at which the edges start.
func findLayout(lines []string) (l layout, first int) {
	for i, line := range lines {
		l = layout{}
		if m := separator.FindStringSubmatch(line); m != nil && !strings.Contains(line, "->") {
			l.comma = rune(m[1][0])
		}
		cells := l.cells(line)
		switch l.columns = columnsOf(cells); {
		case l.columns != nil && !strings.Contains(line, "->"):
			return l, i + 1
		case len(slices.DeleteFunc(cells, isEmpty)) > 1:
			return layout{comma: l.comma}, 0
		}
	}
	return layout{}, 0
}

// columnsOf returns nil unless the cells are titles. The first other column stands in for one titled weight.
func columnsOf(cells []string) []int {
	var columns []int
	for _, title := range titles {
		columns = append(columns, slices.IndexFunc(cells, title.MatchString))
	}
	if columns[0] < 0 || columns[1] < 0 {
		return nil
	}
	for i := 0; columns[2] < 0; i++ {
		if i != columns[0] && i != columns[1] {
			columns[2] = i
		}
	}
	return columns
}

func isEmpty(cell string) bool { return cell == "" }

func (l layout) cells(line string) (cells []string) {
	if l.comma == 0 {
		cells = slices.DeleteFunc(word.FindAllString(line, -1), func(w string) bool { return w == "->" })
	} else {
		reader := csv.NewReader(strings.NewReader(line))
		reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = l.comma, true, l.comma != '\t'
		cells, _ = reader.Read() // with lazy quotes, it fails only on an empty line
	}
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(strings.Trim(cell, `"`))
	}
	return cells
}

// words returns what a line has of FROM, TO and WEIGHT.
func (l layout) words(line string) []string {
	words := l.cells(line)
	if cells := words; l.columns != nil {
		words = make([]string, len(l.columns))
		for i, column := range l.columns {
			if column < len(cells) {
				words[i] = cells[column]
			}
		}
	}
	for len(words) > 0 && words[len(words)-1] == "" {
		words = words[:len(words)-1]
	}
	if l.comma == ';' && len(words) == 3 { // commas then mark decimals
		words[2] = strings.Replace(words[2], ",", ".", 1)
	}
	return words
}

func edgeOf(words []string) (e pathrec.Edge, err error) {
	if len(words) < 2 || len(words) > 3 || slices.Contains(words, "") {
		return e, errors.New("want FROM TO [WEIGHT], with quotes round a name that has spaces, and no comma in the weight")
	}
	e = pathrec.Edge{From: words[0], To: words[1], Weight: 1}
	if len(words) == 3 {
		number, percent := strings.CutSuffix(words[2], "%")
		if e.Weight, err = strconv.ParseFloat(number, 64); err != nil {
			return e, errors.New("the third column is a weight, such as 3000, 0.25 or 25%; a title needs # before it")
		} else if percent {
			e.Weight /= 100
		}
	}
	return e, nil
}
