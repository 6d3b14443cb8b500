package schema

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokenEOF tokenKind = iota
	tokenName
	tokenNumber // also a signed name, such as -inf
	tokenString // text is the value, without quotes or escapes
	tokenPunct
)

type token struct {
	kind tokenKind
	text string
	pos  Pos
	doc  []string // the /// lines before it
}

func (t token) String() string {
	switch t.kind {
	case tokenEOF:
		return "the end of the file"
	case tokenString:
		return "the string " + strconv.Quote(t.text)
	default:
		return strconv.Quote(t.text)
	}
}

type lexer struct {
	rest     string
	pos      Pos // of rest
	lastLine int // of the previous token
}

// take consumes n bytes and returns them.
func (l *lexer) take(n int) string {
	text := l.rest[:n]
	l.rest = l.rest[n:]
	for _, r := range text {
		l.pos.Column++
		if r == '\n' {
			l.pos.Line, l.pos.Column = l.pos.Line+1, 1
		}
	}
	return text
}

// at returns byte i of the input that is left, or 0 beyond its end.
func (l *lexer) at(i int) byte {
	if i < len(l.rest) {
		return l.rest[i]
	}
	return 0
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' }

func (l *lexer) next() token {
	t := token{doc: l.skipSpace()}
	t.pos, l.lastLine = l.pos, l.pos.Line
	switch c := l.at(0); {
	case l.rest == "":
	case isLetter(c):
		n := 1
		for isLetter(l.at(n)) || isDigit(l.at(n)) {
			n++
		}
		t.kind, t.text = tokenName, l.take(n)
		checkLength(t)
	case isDigit(c) || c == '-' || c == '+' || c == '.' && isDigit(l.at(1)):
		t.kind, t.text = tokenNumber, l.number()
	case c == '"' || c == '\'':
		t.kind, t.text = tokenString, l.string()
	case strings.IndexByte("{}()[]:;,=.", c) >= 0:
		t.kind, t.text = tokenPunct, l.take(1)
	default:
		r, _ := l.character()
		failf(t.pos, "unexpected character %#U", r)
	}
	return t
}

// character returns the next one, which must be UTF-8, and its size.
func (l *lexer) character() (rune, int) {
	r, size := utf8.DecodeRuneInString(l.rest)
	if r == utf8.RuneError && size == 1 {
		failf(l.pos, "unexpected byte %#x; save the file as UTF-8", l.at(0))
	}
	return r, size
}

// maxName bounds a name, dots and all. A namespace is repeated for each type in
// it, so a long one would let a small schema take any amount of memory.
const maxName = 255

func checkLength(name token) {
	if len(name.text) > maxName {
		failf(name.pos, "the name has more than %d characters; shorten it", maxName)
	}
}

// skipSpace skips blanks and comments, and returns the documentation in them.
func (l *lexer) skipSpace() (doc []string) {
	for {
		l.take(len(l.rest) - len(strings.TrimLeft(l.rest, " \t\n")))
		switch {
		case strings.HasPrefix(l.rest, "//"):
			line, _, _ := strings.Cut(l.rest, "\n")
			// A /// after code on its line is not about what comes next.
			if text, ok := strings.CutPrefix(line, "///"); ok && l.pos.Line != l.lastLine {
				doc = append(doc, strings.TrimRight(strings.TrimPrefix(text, " "), " \t"))
			}
			l.take(len(line))
		case strings.HasPrefix(l.rest, "/*"):
			end := strings.Index(l.rest[2:], "*/")
			if end < 0 {
				failf(l.pos, "comment is not closed; add */")
			}
			l.take(end + 4)
		default:
			return doc
		}
	}
}

// number consumes anything that may be a number. What it means depends on the
// type that it is for.
func (l *lexer) number() string {
	for n := 1; ; n++ {
		c := l.at(n)
		exponent := (c == '-' || c == '+') && strings.IndexByte("eEpP", l.at(n-1)) >= 0
		if !isDigit(c) && !isLetter(c) && c != '.' && !exponent {
			return l.take(n)
		}
	}
}

// surrogatePair is how JSON escapes a character beyond 16 bits, and Go does not.
var surrogatePair = regexp.MustCompile(`^\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)

const pairSize = len(`\ud83d\ude00`)

func (l *lexer) string() string {
	start := l.pos
	quote := l.take(1)[0]
	var value []byte
	for {
		switch c := l.at(0); {
		case l.rest == "" || c == '\n':
			failf(start, "string is not closed; add %c", quote)
		case c == quote:
			l.take(1)
			return string(value)
		case c != '\\':
			_, size := l.character()
			value = append(value, l.take(size)...)
		case strings.IndexByte(`/'"`, l.at(1)) >= 0:
			value = append(value, l.take(2)[1])
		case surrogatePair.MatchString(l.rest[:min(len(l.rest), pairSize)]):
			pair := l.take(pairSize)
			high, _ := strconv.ParseUint(pair[2:6], 16, 16)
			low, _ := strconv.ParseUint(pair[8:], 16, 16)
			value = utf8.AppendRune(value, utf16.DecodeRune(rune(high), rune(low)))
		default:
			r, multibyte, tail, err := strconv.UnquoteChar(l.rest, quote)
			if err != nil {
				failf(l.pos, `invalid escape in a string; write \\ for a backslash`)
			}
			if multibyte {
				value = utf8.AppendRune(value, r)
			} else {
				value = append(value, byte(r))
			}
			l.take(len(l.rest) - len(tail))
		}
	}
}
