package diagnose

import (
	"fmt"
	"io"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/terminal"
	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
)

// Print writes each finding as a sentence, with its evidence below it.
func Print(out io.Writer, r diagnosis.Report) error {
	const mostOthers = 5
	var text strings.Builder
	write := func(lead string, f diagnosis.Finding) {
		fmt.Fprintf(&text, "%s%s\n", lead, terminal.Line(f.Sentence))
		for _, line := range f.Evidence {
			fmt.Fprintf(&text, "  - %s\n", terminal.Line(line))
		}
	}
	write("", r.Finding)
	for _, f := range r.Others[:min(len(r.Others), mostOthers)] {
		write("\nAlso: ", f)
	}
	if more := len(r.Others) - mostOthers; more > 0 {
		fmt.Fprintf(&text, "\n--json has %d more.\n", more)
	}
	_, err := io.WriteString(out, text.String())
	return err
}
