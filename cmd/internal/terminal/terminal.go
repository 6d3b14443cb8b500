// Package terminal keeps what a peer has said from steering the user's terminal.
package terminal

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Line returns text as one line, with a space for each character that does not print.
func Line(text string) string { return blank(text, "") }

// Lines is Line for text whose line breaks and tabs are to be kept.
func Lines(text string) string { return blank(text, "\n\t") }

func blank(text, kept string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || strings.ContainsRune(kept, r) {
			return r
		}
		return ' '
	}, text)
}

// WriteJSON writes v as one line. It escapes every character that does not print, where package json
// lets DEL, the C1 controls and the marks of direction through.
func WriteJSON(out io.Writer, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	var line strings.Builder
	for _, r := range string(data) {
		if unicode.IsGraphic(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(out, line.String())
	return err
}
