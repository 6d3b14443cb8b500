package dynamic

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Stream is like FromJSON for any number of tables, one after another. It yields
// each as soon as its last byte has been read, and stops after an error.
func (ts *Types) Stream(t *serde.Type, file string, in io.Reader) iter.Seq2[serde.Message, error] {
	return func(yield func(serde.Message, error) bool) {
		r, start := bufio.NewReader(schema.TextReader(in)), schema.Pos{Line: 1, Column: 1}
		for {
			text, err := nextValue(r)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(nil, err)
				}
				return
			}
			m, err := ts.FromJSON(t, file, text)
			if e, ok := errors.AsType[*schema.Error](err); ok {
				e.Pos = after(start, e.Pos)
			}
			if !yield(m, err) || err != nil {
				return
			}
			start = after(start, endOf(file, schema.Text(text)))
		}
	}
}

// after returns where pos is, in a text that itself begins at start.
func after(start, pos schema.Pos) schema.Pos {
	if pos.Line == 1 {
		pos.Column += start.Column - 1
	}
	pos.Line += start.Line - 1
	return pos
}

// nextValue reads up to the bracket that closes the next value, or to the end of
// the input. It returns io.EOF if only blanks and comments are left.
func nextValue(r *bufio.Reader) (text []byte, _ error) {
	// closer ends the string or comment that the text is in, after byte opened.
	depth, closer, opened, escaped := 0, "", 0, false
	for {
		c, err := r.ReadByte()
		if err != nil {
			if errors.Is(err, io.EOF) && !isBlank(text) {
				return text, nil // the parser will name the defect
			}
			return nil, err
		}
		text = append(text, c)
		switch fresh := text[opened:]; {
		case escaped:
			escaped = false
		case c == '\\' && (closer == `"` || closer == "'"):
			escaped = true
		case closer != "":
			if bytes.HasSuffix(fresh, []byte(closer)) || closer == "\n" && c == '\r' {
				closer, opened = "", len(text)
			}
		case c == '"' || c == '\'':
			closer, opened = string(c), len(text)
		case bytes.HasSuffix(fresh, []byte("//")):
			closer, opened = "\n", len(text)
		case bytes.HasSuffix(fresh, []byte("/*")):
			closer, opened = "*/", len(text)
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
			if depth <= 0 {
				return text, nil
			}
		}
	}
}

func isBlank(text []byte) bool {
	s := source{text: schema.Text(text)}
	return s.trySkipSpace() && s.rest() == ""
}
