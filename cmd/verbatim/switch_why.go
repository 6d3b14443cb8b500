package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/verbatim-rpc/verbatim/internal/switchpath"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// explainLosses says why packets were dropped or not copied, beyond those that told has counted by path.
func explainLosses(out io.Writer, paths []mcast.SwitchPath, told map[string]uint64) {
	for _, p := range paths {
		last := len(p.Steps) - 1
		way := strings.Join(p.Steps[:last], " > ")
		if p.Steps[last] == switchpath.Accepted.String() || p.Packets == told[way] {
			continue
		}
		latest := "from " + p.From.String()
		if p.To.IsValid() {
			latest += " for " + p.To.String()
		}
		fmt.Fprintf(out, "%d %s: %s (the latest %s)\n", p.Packets-told[way], p.Steps[last], way, latest)
		told[way] = p.Packets
	}
}
