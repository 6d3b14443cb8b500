package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/cmd/internal/bench"
	"github.com/verbatim-rpc/verbatim/cmd/internal/chart"
	"github.com/verbatim-rpc/verbatim/cmd/internal/terminal"
)

type benchFlags struct {
	bench.Config
	size, replySize      byteSize
	serve, plot          string
	rounds               int
	child, compare, json bool
}

func newBenchCommand() *cobra.Command {
	f := benchFlags{size: 64, replySize: bench.DefaultReplySize}
	cmd := &cobra.Command{
		Use:   "bench [TARGET]",
		Short: "Measure latency, call rate and throughput",
		Long: `Each caller sends --size bytes and waits for --reply-size bytes, by default on one
shared connection. Without TARGET, the server is started as a second process.

--compare measures Verbatim's transports, grpc-go, net/rpc, UCX and raw sockets in
turn: on the workload that the flags describe, or else on the standard workloads,
which take about four minutes. It then sets the goals beside their targets.`,
		Example: `  verbatim bench --compare --plot compare.png
  verbatim bench --transport rc --size 1MiB --callers 4 --borrow
  verbatim bench --transport shm --callers 64 --async
  verbatim bench --compare --stream --protobuf --size 16KiB
  verbatim bench --transport ud --beside stream --cpuprofile cpu.prof
  verbatim bench --compare --remote read --size 2MiB
  verbatim bench --replicas 3 --mode multicast --size 1MiB --callers 4
  verbatim bench --replicas 3 --callers 64 --commit 1ms
  verbatim bench --serve :7000          # and on another machine:
  verbatim bench host:7000 --callers 64`,
		Args: cobra.MaximumNArgs(1),
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.Transport, "transport", "rc", "shm, rc, ud, tcp or auto; a peer: grpc, netrpc, ucx or ucx-shm; or a raw floor: udp or socket (TCP)")
	flags.Var(&f.size, "size", "bytes in each request or streamed message, such as 64 or 1MiB")
	flags.Var(&f.replySize, "reply-size", "bytes in each reply")
	flags.IntVar(&f.Callers, "callers", 1, "calls in progress at once")
	flags.BoolVar(&f.Async, "async", false, "keep the callers' calls in flight from one goroutine for each connection")
	flags.BoolVar(&f.Stream, "stream", false, "have each caller read a stream from the server, and count its messages as calls")
	flags.BoolVar(&f.Protobuf, "protobuf", false, "send protobuf through gRPC's interfaces, as grpc does")
	flags.BoolVar(&f.Deadline, "deadline", false, "give each call a context of its own, with a timeout")
	flags.StringVar((*string)(&f.Remote), "remote", "", "read or write blocks of --size in a region that the server exposes, in place of calls")
	flags.IntVar(&f.Blocks, "blocks", 0, "with --remote, scattered blocks in each read or write (default 1)")
	flags.BoolVar(&f.Heap, "heap", false, "with --remote, register Go's own memory in place of that of rpc.NewArena")
	flags.IntVar(&f.Rate, "rate", 0, "calls a second, on a fixed schedule (default: each as soon as the last has ended)")
	flags.IntVar(&f.Connections, "connections", 1, "connections to deal the callers to")
	flags.IntVar(&f.Pollers, "pollers", 0, "most pollers at each end (default: half of the cores for the server, and 1 for the client)")
	flags.DurationVar(&f.Duration, "duration", 2*time.Second, "time to measure for, after warming up; each standard workload of --compare gets "+bench.StandardDuration.String()+" unless this is given")
	flags.BoolVar(&f.Borrow, "borrow", false, "borrow requests and replies")
	flags.StringVar((*string)(&f.Beside), "beside", "",
		"a load on the callers' connection: stream (64 MiB messages to the server), download (from it) or sleepers (100 handlers)")
	flags.BoolVar(&f.TLS, "tls", false, "use TLS, in grpc-go too, with a throw-away certificate that the client does not check")
	flags.BoolVar(&f.Debug, "debug", false, "switch rpc/debug on in each process, to measure its cost")
	flags.StringVar(&f.Device, "device", "", "soft, or an RDMA device (default: the best that works)")
	flags.StringVar(&f.Controller, "cc", "", "congestion controller: "+strings.Join(cc.Names(), ", "))
	flags.StringVar(&f.Recovery, "recovery", "", "loss recovery scheme: "+strings.Join(recovery.Names(), ", "))
	flags.Var((*share)(&f.Loss), "loss", "share of the soft device's packets to drop in each direction, such as 0.01 or 1%")
	flags.IntVar(&f.Replicas, "replicas", 0, "make group calls to this many servers, which TARGET lists with commas between")
	flags.StringVar((*string)(&f.Mode), "mode", "",
		"how calls reach the replicas: switch, multicast, chain or fanout, or plain for ordinary calls to each (default: by the size of a call)")
	flags.IntVar(&f.Quorum, "quorum", 0, "replicas that each call waits for (default: all)")
	flags.DurationVar(&f.Commit, "commit", 0, "have each replica commit its pending writes together, taking this long")
	flags.StringVar((*string)(&f.Fault), "fault", "", "pause or kill the second replica halfway through")
	flags.StringVar(&f.Switch, "switch", "", "the address of a running \"verbatim switch\" (default: for --mode switch without TARGET, one is started)")
	flags.StringVar(&f.serve, "serve", "", "run only the server, on this address")
	flags.BoolVar(&f.compare, "compare", false, "measure every transport and peer, and print one table")
	flags.IntVar(&f.rounds, "rounds", 3, "with --compare, share --duration among this many rounds, and report medians")
	flags.StringVar(&f.plot, "plot", "", "draw the latencies, or with --compare the table, in this PNG file")
	flags.StringVar(&f.CPUProfile, "cpuprofile", "", "write a CPU profile to this `file`, and that of a server which is started to file.server")
	flags.BoolVar(&f.json, "json", false, "print JSON: an object, or with --compare an array of them")
	flags.BoolVar(&f.child, bench.ChildFlag, false, "")
	flags.Lookup(bench.ChildFlag).Hidden = true
	cmd.MarkFlagsMutuallyExclusive("serve", "compare")
	cmd.MarkFlagsMutuallyExclusive("transport", "compare")
	cmd.MarkFlagsMutuallyExclusive("replicas", "compare")
	cmd.MarkFlagsMutuallyExclusive("cpuprofile", "compare")
	cmd.MarkFlagsMutuallyExclusive("debug", "compare")
	cmd.MarkFlagsMutuallyExclusive("serve", "plot")
	cmd.AddCommand(newBenchAllReduceCommand())
	return cmd
}

func (f *benchFlags) run(cmd *cobra.Command, args []string) error {
	f.Size, f.ReplySize = int(f.size), int(f.replySize)
	f.Respell()
	if len(args) > 0 {
		f.Target = args[0]
		if f.serve != "" || f.compare {
			return errors.New("--serve and --compare take no TARGET")
		}
	}
	if err := chart.CheckName(f.plot); err != nil {
		return err
	}
	switch {
	case cmd.Flags().Changed("rounds") && !f.compare:
		return errors.New("--rounds needs --compare")
	case f.serve != "":
		var control io.Reader
		if f.child {
			control = cmd.InOrStdin()
		} else if f.Replicas > 0 {
			return errors.New("--serve runs one server; start it once for each replica")
		}
		return bench.Serve(cmd.Context(), f.Config, f.serve, control, cmd.OutOrStdout())
	case f.compare:
		return f.runComparison(cmd)
	}
	result, err := bench.Run(cmd.Context(), f.Config)
	if err != nil {
		return err
	}
	return f.show(cmd.OutOrStdout(), result, result, result)
}

// workloadFlags make a comparison one of a single workload.
var workloadFlags = []string{"size", "reply-size", "callers", "connections", "beside", "async", "stream", "protobuf", "deadline", "rate", "remote", "blocks", "heap"}

func (f *benchFlags) runComparison(cmd *cobra.Command) error {
	workloads := []bench.Workload{f.Workload}
	if !slices.ContainsFunc(workloadFlags, cmd.Flags().Changed) {
		workloads = bench.Standard()
		if !cmd.Flags().Changed("duration") {
			f.Duration = bench.StandardDuration
		}
	}
	c, err := bench.Compare(cmd.Context(), f.Config, workloads, f.rounds, func(round int, one bench.Config) {
		fmt.Fprintf(cmd.ErrOrStderr(), "round %d of %d: %s, %s\n", round, f.rounds, one.Transport, one.Describe())
	})
	if err != nil {
		return err
	}
	if f.json && c.NoUCX != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "ucx: not measured:", c.NoUCX)
	}
	return f.show(cmd.OutOrStdout(), c, c.Results, c.Results...)
}

// A benchReport is one result, or a comparison.
type benchReport interface {
	Print(io.Writer) error
	Plot(io.Writer) error
}

// show fails if any call did, after the figures have been shown.
func (f *benchFlags) show(out io.Writer, report benchReport, asJSON any, results ...bench.Result) (err error) {
	if f.json {
		err = terminal.WriteJSON(out, asJSON)
	} else {
		err = report.Print(out)
	}
	if err == nil && f.plot != "" {
		err = chart.Save(f.plot, report.Plot)
	}
	if err == nil && slices.ContainsFunc(results, func(r bench.Result) bool { return r.Errors > 0 }) {
		err = exitStatus(1)
	}
	return err
}
