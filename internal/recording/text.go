package recording

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const heading = `# Never rewritten once its version is released: see package recording.
# Bytes are hexadecimal, 'text', or a byte*count.
`

const (
	// Shorter stretches of one byte, and of text, are left in hexadecimal.
	leastRun, leastText = 12, 5
	wordSize            = 4
	lineWidth           = 120
)

// Spell returns bytes as a recording shows them.
func Spell(b []byte) string { return strings.Join(words(b), " ") }

func words(b []byte) (out []string) {
	var word []byte
	flush := func() {
		if len(word) > 0 {
			out, word = append(out, hex.EncodeToString(word)), nil
		}
	}
	for len(b) > 0 {
		n := runOf(b)
		switch text := textOf(b); {
		case n >= leastRun:
			flush()
			out = append(out, fmt.Sprintf("%02x*%d", b[0], n))
		case text >= leastText:
			flush()
			n, out = text, append(out, "'"+string(b[:text])+"'")
		default:
			n, word = 1, append(word, b[0])
			if len(word) == wordSize {
				flush()
			}
		}
		b = b[n:]
	}
	flush()
	return out
}

// runOf counts the bytes at the start of b that are the same.
func runOf(b []byte) (n int) {
	for n < len(b) && b[n] == b[0] {
		n++
	}
	return n
}

// textOf counts those that can be quoted, up to a run.
func textOf(b []byte) (n int) {
	for n < len(b) && b[n] >= ' ' && b[n] <= '~' && b[n] != '\'' && runOf(b[n:min(len(b), n+leastRun)]) < leastRun {
		n++
	}
	return n
}

// format writes an entry as its label, a colon and its words, which go on in indented lines.
func format(entries []Entry) []byte {
	out := []byte(heading)
	for _, e := range entries {
		line := e.Label + ":"
		for i, word := range words(e.Bytes) {
			if i > 0 && len(line)+len(word) >= lineWidth {
				out, line = append(out, line+"\n"...), "   "
			}
			line += " " + word
		}
		out = append(out, line+"\n"...)
	}
	return out
}

var anyWord = regexp.MustCompile(`'[^']*'|\S+`)

func parse(text string) (entries []Entry, err error) {
	for line := range strings.Lines(text) {
		if line[0] == '#' {
			continue
		}
		if line[0] != ' ' || entries == nil {
			var label string
			label, line, _ = strings.Cut(line, ":")
			entries = append(entries, Entry{Label: label})
		}
		e := &entries[len(entries)-1]
		for _, word := range anyWord.FindAllString(line, -1) {
			b, err := parseWord(word)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", e.Label, err)
			}
			e.Bytes = append(e.Bytes, b...)
		}
	}
	return entries, nil
}

func parseWord(word string) ([]byte, error) {
	if word[0] == '\'' {
		return []byte(strings.Trim(word, "'")), nil
	}
	digits, count, repeated := strings.Cut(word, "*")
	b, err := hex.DecodeString(digits)
	if err != nil || !repeated {
		return b, err
	}
	n, err := strconv.ParseUint(count, 10, 24)
	return bytes.Repeat(b, int(n)), err
}
