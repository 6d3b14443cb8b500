package dynamic

import (
	"errors"
	"fmt"
	"io"

	"github.com/verbatim-rpc/verbatim/serde"
)

// A Printer prints messages as JSON for the commands, and refuses those that
// JSON would alter.
type Printer struct {
	Indented     bool
	AllowNonUTF8 bool      // a byte of a string that is not UTF-8 is printed as \xNN
	Warnings     io.Writer // is told, once, of fields that the schema lacks

	warned bool
}

// Check returns an error if v, a table of type t, cannot be printed.
func (p *Printer) Check(t *serde.Type, v serde.Table) error {
	newer, err := t.CheckJSON(v)
	if newer && !p.warned {
		p.warned = true
		fmt.Fprintf(p.Warnings, "verbatim: warning: a %s has fields that the schema lacks, and they are not printed; use the sender's newer schema\n", t.Name)
	}
	return p.judge(err)
}

// Print writes a message that has passed Check, and a newline.
func (p *Printer) Print(w io.Writer, t *serde.Type, v serde.Table) error {
	if p.Indented {
		return p.judge(t.WriteIndentedJSON(w, v))
	}
	return p.judge(t.WriteJSON(w, v))
}

func (p *Printer) judge(err error) error {
	switch {
	case !errors.Is(err, serde.ErrNotUTF8):
		return err
	case p.AllowNonUTF8:
		return nil
	}
	return fmt.Errorf(`%w; --allow-non-utf8 prints such bytes as \xNN`, err)
}
