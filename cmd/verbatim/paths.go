package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/graphfile"
	"github.com/verbatim-rpc/verbatim/internal/pathrec"
	"github.com/verbatim-rpc/verbatim/internal/switchpath"
)

type pathsFlags struct {
	bits   int
	decode string
	json   bool
}

func newPathsCommand() *cobra.Command {
	var f pathsFlags
	cmd := &cobra.Command{
		Use:   "paths [FILE]",
		Short: "Choose the few decisions that a packet must record for its path to be recovered",
		Long: `Reads a graph of a switch's decisions, with a line FROM TO [WEIGHT] for each edge,
from FILE or - for standard input. Without FILE it takes that of verbatim switch.

It chooses the nodes whose bits have the most entropy: greedily and, if the graph
is small enough, exactly. It then lists the better choice from its lowest bit.`,
		Example: `  verbatim paths pipeline.txt --bits 8
  verbatim paths pipeline.txt --bits 8 --decode 0x25`,
		Args: cobra.MaximumNArgs(1),
		RunE: interruptible(f.run),
	}
	cmd.Flags().IntVar(&f.bits, "bits", pathrec.MaxBits, "the most bits; fewer are used if they tell all paths apart")
	cmd.Flags().StringVar(&f.decode, "decode", "", "print the likeliest path of a `SIGNATURE`, such as 37, 0x25 or 0b100101")
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

type pathsReport struct {
	// Nodes is also how many bits it takes to record every decision.
	Nodes          int           `json:"nodes"`
	Paths          float64       `json:"paths"`
	Entropy        float64       `json:"entropy"`
	PathNumberBits int           `json:"path_number_bits"`
	Greedy         *choiceReport `json:"greedy"`
	Exact          *choiceReport `json:"exact"`
}

type choiceReport struct {
	Bits         int      `json:"bits"`
	Entropy      float64  `json:"entropy"`
	Recovery     float64  `json:"recovery"`
	EvenRecovery float64  `json:"even_recovery"`
	Recorded     []string `json:"recorded"`
}

func reportChoice(c pathrec.Choice) *choiceReport {
	return &choiceReport{len(c.Names()), c.Entropy, c.Recovery, c.EvenRecovery, append([]string{}, c.Names()...)}
}

func (f *pathsFlags) run(cmd *cobra.Command, args []string) error {
	if f.bits < 1 || f.bits > pathrec.MaxBits {
		return fmt.Errorf("--bits must be from 1 to %d", pathrec.MaxBits)
	}
	g, err := loadGraph(cmd, args)
	if err != nil {
		return err
	}
	best := g.Greedy(f.bits)
	r := pathsReport{g.Nodes(), g.Paths(), g.Entropy(), int(math.Ceil(math.Log2(g.Paths()))), reportChoice(best), nil}
	if exact, err := g.Exact(f.bits); err == nil {
		best, r.Exact = exact, reportChoice(exact)
	}
	out := cmd.OutOrStdout()
	switch {
	case f.decode != "":
		return f.printPath(out, best)
	case f.json:
		return json.NewEncoder(out).Encode(r)
	}
	return r.print(out, best)
}

func loadGraph(cmd *cobra.Command, args []string) (*pathrec.Graph, error) {
	if len(args) == 0 {
		return switchpath.Graph(), nil
	}
	in := cmd.InOrStdin()
	if args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	g, err := graphfile.Read(in)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", args[0], err)
	}
	return g, nil
}

func (f *pathsFlags) printPath(out io.Writer, c pathrec.Choice) error {
	signature, err := strconv.ParseUint(f.decode, 0, 64)
	if err != nil || len(f.decode) > 1 && strings.Trim(f.decode, "0123456789") == "" && f.decode[0] == '0' {
		return errors.New("--decode takes a number such as 37, 0x25 or 0b100101")
	}
	path := c.Decode(signature)
	switch {
	case path == nil:
		return fmt.Errorf("no path has the signature %s; give the graph and the --bits that it was recorded with", f.decode)
	case f.json:
		return json.NewEncoder(out).Encode(path)
	}
	_, err = fmt.Fprintln(out, strings.Join(path, " > "))
	return err
}

func (r *pathsReport) print(out io.Writer, best pathrec.Choice) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%d nodes, and %.0f paths with %.3f bits of entropy\n\n", r.Nodes, r.Paths, r.Entropy)
	fmt.Fprintln(w, "recording\tbits\tentropy\tpackets recovered\tpaths recovered")
	row := func(name string, c *choiceReport) {
		fmt.Fprintf(w, "%s\t%d\t%.3f\t%.2f%%\t%.2f%%\n", name, c.Bits, c.Entropy, 100*c.Recovery, 100*c.EvenRecovery)
	}
	row("every node", &choiceReport{r.Nodes, r.Entropy, 1, 1, nil})
	row("path numbers, by additions", &choiceReport{r.PathNumberBits, r.Entropy, 1, 1, nil})
	row("greedy", r.Greedy)
	if r.Exact != nil {
		row("exact", r.Exact)
	} else {
		fmt.Fprintf(w, "\nThere is no exact choice, since %v.\n", pathrec.ErrTooLarge)
	}
	fmt.Fprintln(w)
	for bit, name := range best.Names() {
		fmt.Fprintf(w, "bit %d\t%s\n", bit, name)
	}
	return w.Flush()
}
