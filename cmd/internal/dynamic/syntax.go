package dynamic

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// This file reads JSON as flatc does, which no library for standard JSON can:
// names need no quotes, and comments, trailing commas and hexadecimal are allowed.

// maxNesting bounds recursion. It leaves room for 64 tables in vectors, with
// structs in them.
const maxNesting = 256

type nodeKind uint8

const (
	nodeWord nodeKind = iota // a number or a name, without quotes
	nodeString
	nodeArray
	nodeObject
)

// A node is a JSON value, not yet given a type.
type node struct {
	kind  nodeKind
	at    int // byte of the source
	text  string
	items []node // of an object, each name and then its value
}

func (n *node) isNull() bool { return n.kind == nodeWord && n.text == "null" }

func (n *node) String() string {
	switch n.kind {
	case nodeArray:
		return "an array"
	case nodeObject:
		return "an object"
	case nodeString:
		return "the string " + shortened(strconv.Quote(n.text))
	default:
		return shortened(n.text)
	}
}

func shortened(s string) string {
	const longest = 60
	if len(s) > longest {
		return strings.ToValidUTF8(s[:longest], "") + "..."
	}
	return s
}

// A source is JSON, as schema.Text returns it. A defect in it is a panic with a bailout, which
// FromJSON recovers.
type source struct {
	name, text   string
	next         int
	allowNonUTF8 bool
}

type bailout struct{ err error }

// endOf returns the place that follows the start of a file.
func endOf(file, start string) schema.Pos {
	line := start[strings.LastIndexByte(start, '\n')+1:]
	return schema.Pos{File: file, Line: 1 + strings.Count(start, "\n"), Column: 1 + utf8.RuneCountInString(line)}
}

func (s *source) failf(at int, format string, args ...any) {
	panic(bailout{endOf(s.name, s.text[:at]).Errorf(format, args...)})
}

func (s *source) rest() string { return s.text[s.next:] }

func (s *source) unexpected(want string) {
	if s.rest() == "" {
		s.failf(s.next, "expected %s, found the end of the input", want)
	}
	r, _ := utf8.DecodeRuneInString(s.rest())
	s.failf(s.next, "expected %s, found %q", want, r)
}

// document reads the only value.
func (s *source) document() *node {
	n := s.value(0)
	s.skipSpace()
	if s.rest() != "" {
		s.unexpected("nothing after the message")
	}
	return &n
}

func (s *source) skipSpace() {
	if !s.trySkipSpace() {
		s.failf(s.next, "comment is not closed; add */")
	}
}

// trySkipSpace skips blanks and comments. It stops at a comment that does not end.
func (s *source) trySkipSpace() bool {
	for {
		s.next = len(s.text) - len(strings.TrimLeft(s.rest(), " \t\n"))
		switch rest := s.rest(); {
		case strings.HasPrefix(rest, "//"):
			comment, _, _ := strings.Cut(rest, "\n")
			s.next += len(comment)
		case strings.HasPrefix(rest, "/*"):
			end := strings.Index(rest[2:], "*/")
			if end < 0 {
				return false
			}
			s.next += end + len("/**/")
		default:
			return true
		}
	}
}

// accept consumes the given punctuation if it is next.
func (s *source) accept(punct string) bool {
	s.skipSpace()
	found := strings.HasPrefix(s.rest(), punct)
	if found {
		s.next += len(punct)
	}
	return found
}

func (s *source) value(nesting int) node {
	s.skipSpace()
	n, closer := node{at: s.next}, "]"
	switch {
	case nesting > maxNesting:
		s.failf(n.at, "values nest more than %d deep", maxNesting)
	case s.accept("["):
		n.kind = nodeArray
	case s.accept("{"):
		n.kind, closer = nodeObject, "}"
	default:
		return s.atom("a value")
	}
	for !s.accept(closer) {
		if n.kind == nodeObject {
			n.items = append(n.items, s.atom(`a field or "}"`))
			if !s.accept(":") {
				s.unexpected(`":"`)
			}
		}
		n.items = append(n.items, s.value(nesting+1))
		if !s.accept(",") && !strings.HasPrefix(s.rest(), closer) {
			s.unexpected(`"," or "` + closer + `"`)
		}
	}
	return n
}

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' }

func (s *source) atom(want string) node {
	at, rest := s.next, s.rest()
	if rest != "" && (rest[0] == '"' || rest[0] == '\'') {
		return node{kind: nodeString, at: at, text: s.quoted()}
	}
	n := 0
	for n < len(rest) && (isLetter(rest[n]) || strings.IndexByte("0123456789+-.", rest[n]) >= 0) {
		n++
	}
	if n == 0 {
		s.unexpected(want)
	}
	s.next += n
	return node{kind: nodeWord, at: at, text: rest[:n]}
}

func (s *source) quoted() string {
	start, quote := s.next, s.text[s.next]
	var value []byte
	for s.next++; ; {
		switch rest := s.rest(); {
		case rest == "" || rest[0] == '\n':
			s.failf(start, "string is not closed; add %c", quote)
		case rest[0] == quote:
			s.next++
			if !s.allowNonUTF8 && !utf8.Valid(value) {
				s.failf(start, "string is not UTF-8; save the file as UTF-8, or give --allow-non-utf8 to take its bytes as they are")
			}
			return string(value)
		case rest[0] == '\\':
			value = s.appendEscape(value)
		default:
			value = append(value, rest[0])
			s.next++
		}
	}
}

func (s *source) appendEscape(dst []byte) []byte {
	const written, meant = `"'\/bfnrt`, "\"'\\/\b\f\n\r\t"
	at, rest := s.next, s.rest()
	if len(rest) > 1 && strings.Contains(written, rest[1:2]) {
		s.next += 2
		return append(dst, meant[strings.IndexByte(written, rest[1])])
	}
	if b, ok := s.hex(`\x`, 2); ok {
		return append(dst, byte(b))
	}
	r, ok := s.hex(`\u`, 4)
	if !ok {
		s.failf(at, `invalid escape in a string; write \\ for a backslash`)
	}
	if utf16.IsSurrogate(r) {
		low, _ := s.hex(`\u`, 4)
		r = utf16.DecodeRune(r, low)
		if r == utf8.RuneError {
			s.failf(at, "the escape is half of a surrogate pair; add the other half")
		}
	}
	return utf8.AppendRune(dst, r)
}

// hex consumes a prefix and that many hexadecimal digits, if they are next.
func (s *source) hex(prefix string, digits int) (rune, bool) {
	rest, ok := strings.CutPrefix(s.rest(), prefix)
	if !ok || len(rest) < digits {
		return 0, false
	}
	n, err := strconv.ParseUint(rest[:digits], 16, 16)
	if err != nil {
		return 0, false
	}
	s.next += len(prefix) + digits
	return rune(n), true
}
