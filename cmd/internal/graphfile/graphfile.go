// Package graphfile reads a graph of decisions, with one edge on each line.
package graphfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/verbatim-rpc/verbatim/internal/pathrec"
)

const maxSize = 1 << 20

var (
	// A word is in quotes, or runs up to a space. A cell runs up to a separator. A comment is one of either.
	word = regexp.MustCompile(`"[^"]*"|#.*|->|(?:[^\s\p{Z}"#-]|-[^>\s\p{Z}"#]|-$)+`)
	cell = regexp.MustCompile(`"[^"]*"|#.*|[^,;\t"#]+`)
	// header matches the titles of the columns.
	header  = regexp.MustCompile(`(?i)^(from|source|src) (to|target|dst|destination)( \pL.*)?$`)
	lineEnd = regexp.MustCompile(`\r\n?|\n`)
)

// Read takes lines of the form FROM TO [WEIGHT]. If the first has cells, as a spreadsheet saves them, all do.
func Read(r io.Reader) (*pathrec.Graph, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxSize {
		return nil, errors.New("it is over 1 MiB, which no graph within the limits needs")
	}
	var edges []pathrec.Edge
	columns := word
	weighted := make(map[string]bool)
	for i, line := range lineEnd.Split(string(text), -1) {
		if len(edges) == 0 {
			columns = word
			if len(split(cell, line)) > 1 && !strings.Contains(line, "->") {
				columns = cell
			}
		}
		words := split(columns, line)
		if len(words) == 0 || len(edges) == 0 && header.MatchString(strings.Join(words, " ")) {
			continue
		}
		edge, err := edgeOf(words)
		if before, seen := weighted[edge.From]; err == nil && seen && before != (len(words) == 3) {
			err = fmt.Errorf("only some of the edges from %q have a weight; give one to all or to none", edge.From)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d, %.60q: %w", i+1, strings.TrimSpace(line), err)
		}
		edges, weighted[edge.From] = append(edges, edge), len(words) == 3
	}
	return pathrec.New(edges)
}

func split(columns *regexp.Regexp, line string) (words []string) {
	for _, w := range columns.FindAllString(line, -1) {
		if text := strings.TrimSpace(strings.Trim(w, `"`)); w != "->" && w[0] != '#' && text != "" {
			words = append(words, text)
		}
	}
	return words
}

func edgeOf(words []string) (e pathrec.Edge, err error) {
	if len(words) < 2 || len(words) > 3 {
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
