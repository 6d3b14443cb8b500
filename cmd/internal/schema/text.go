package schema

import (
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Text returns the content of a text file as UTF-8, with "\n" at the ends of its lines.
func Text(content []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // it takes any bytes
	return newlines.Replace(string(text))
}

// TextReader is like [Text] for a stream, but leaves the ends of lines as they are.
func TextReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
