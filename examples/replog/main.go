// Replog is an append-only log that is replicated on several disks.
//
// README.md has the commands, the guarantees and the file format.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const usage = `usage:
  replog replica -listen ADDRESS -file FILE
  replog append -replicas TARGET,... <LINES
  replog read -replicas TARGET,... [-after NUMBER]
  replog salvage -file FILE
give a command -h to list its flags`

// pipelineDepth is how many appends may be on their way at once.
const pipelineDepth = 256

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "replog:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, in io.Reader, out io.Writer) error {
	if len(args) == 0 {
		return errors.New(usage)
	}
	flags := flag.NewFlagSet(args[0], flag.ExitOnError)
	switch args[0] {
	case "replica":
		address, path := flags.String("listen", "", "serve on this `address`"), flags.String("file", "", "keep the log in this `file`")
		if flags.Parse(args[1:]) != nil || flags.NArg() != 0 || *address == "" || *path == "" {
			return errors.New(usage)
		}
		return serve(ctx, *address, *path, out)
	case "salvage":
		path := flags.String("file", "", "the replica's damaged `file`")
		if flags.Parse(args[1:]) != nil || flags.NArg() != 0 || *path == "" {
			return errors.New(usage)
		}
		return salvage(*path, out)
	case "append":
		return withWriter(ctx, flags, args[1:], func(w *writer) error { return appendLines(ctx, w, in, out) })
	case "read":
		after := flags.Uint64("after", 0, "print the entries after this `number`")
		return withWriter(ctx, flags, args[1:], func(w *writer) error {
			buffered := bufio.NewWriter(out)
			return errors.Join(w.read(ctx, *after, func(number uint64, data []byte) error {
				_, err := fmt.Fprintf(buffered, "%d\t%s", number, data)
				return err
			}), buffered.Flush())
		})
	case "-h", "-help", "--help":
		_, err := fmt.Fprintln(out, usage)
		return err
	}
	return errors.New(usage)
}

// serve needs no orderly end, since a replica must survive a crash at any moment.
func serve(ctx context.Context, address, path string, out io.Writer) error {
	r, err := openReplica(path)
	if err != nil {
		return err
	}
	defer r.file.Close()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := rpc.NewServer(rpc.BorrowRequests(), rpc.MaxMessageSize(4*maxEntry))
	r.register(server)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Fprintln(out, "serving on", listener.Addr())
	return server.Serve(listener)
}

func withWriter(ctx context.Context, flags *flag.FlagSet, args []string, use func(*writer) error) error {
	replicas := flags.String("replicas", "", "all the replicas' `targets`, with commas between")
	mode := flags.String("mode", "", "switch, multicast, chain or fanout, instead of the default")
	relay := flags.String("switch", "", "the `address` of a switch")
	wait := flags.Duration("wait", time.Minute, "how long to wait for replicas to be brought up to date, at the start and at the end")
	if flags.Parse(args) != nil || flags.NArg() != 0 || *replicas == "" {
		return errors.New(usage)
	}
	opening, cancel := context.WithTimeout(ctx, *wait)
	defer cancel()
	targets := strings.FieldsFunc(*replicas, func(r rune) bool { return r == ',' || r == ' ' })
	w, err := openWriter(opening, targets, rpc.GroupMode(mcast.Mode(*mode)), rpc.Switch(*relay))
	if err != nil {
		return err
	}
	err = use(w)
	finishing, cancel := context.WithTimeout(ctx, *wait)
	defer cancel()
	w.finish(finishing)
	return err
}

// appendLines makes an entry of each line, and prints its number once it is safe.
func appendLines(ctx context.Context, w *writer, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	started, lines := make(chan pending, pipelineDepth), bufio.NewScanner(in)
	lines.Buffer(nil, maxEntry)
	go func() {
		defer close(started)
		for lines.Scan() {
			select {
			case started <- w.append(ctx, fmt.Appendf(nil, "%s\n", lines.Bytes())):
			case <-ctx.Done():
				return
			}
		}
	}()
	for entry := range started {
		number, err := entry.wait()
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(out, number); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line exceeds the limit of %d bytes for an entry; split it", maxEntry)
	}
	return errors.Join(ctx.Err(), lines.Err())
}
