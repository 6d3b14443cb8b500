// Chunkstore is an immutable, checksummed, replicated store of files.
//
// With no arguments it starts three replicas and a switch, and shows a replica dying
// and recovering. README.md has the commands, the guarantees and the file format.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const usage = `usage:
  chunkstore
  chunkstore replica -listen ADDRESS -dir DIRECTORY -peers TARGET,...
  chunkstore switch -listen ADDRESS
  chunkstore put -replicas TARGET,... [-switch ADDRESS] FILE
  chunkstore get -replicas TARGET,... ID FILE
give a command -h to list its flags`

const readTimeout = 5 * time.Second

func main() {
	dieWithParent()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chunkstore:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return demonstrate(ctx)
	}
	if slices.Contains([]string{"-h", "-help", "--help"}, args[0]) {
		_, err := fmt.Println(usage)
		return err
	}
	command := map[string]func(context.Context, *flag.FlagSet, []string) error{
		"replica": runReplica, "switch": runSwitch, "put": runPut, "get": runGet,
	}[args[0]]
	if command == nil {
		return errors.New(usage)
	}
	return command(ctx, flag.NewFlagSet(args[0], flag.ExitOnError), args[1:])
}

func runReplica(ctx context.Context, flags *flag.FlagSet, args []string) error {
	address := flags.String("listen", "", "serve on this `address`")
	dir := flags.String("dir", "", "keep chunks in this `directory`")
	peers := flags.String("peers", "", "the other replicas' `targets`, with commas between")
	catchUp := flags.Duration("catch-up", time.Minute, "how often to look for chunks that only the peers have")
	scrub := flags.Duration("scrub", 24*time.Hour, "how often to check every chunk")
	if flags.Parse(args) != nil || flags.NArg() != 0 || *address == "" || *dir == "" {
		return errors.New(usage)
	}
	if *catchUp <= 0 || *scrub <= 0 {
		return errors.New("-catch-up and -scrub must be positive")
	}
	others, err := newReader(split(*peers), readTimeout)
	if err != nil {
		return err
	}
	defer others.close()
	s, err := openStore(*dir)
	if err != nil {
		return err
	}
	defer s.close()

	r := &replica{store: s, peers: others, behind: make(chan struct{}, 1)}
	ctx, cancel := context.WithCancel(ctx)
	var chores sync.WaitGroup
	defer chores.Wait()
	defer cancel()
	chores.Go(func() { r.catchUp(ctx, *catchUp) })
	chores.Go(func() { r.scrub(ctx, *scrub) })
	return serve(ctx, *address, r)
}

func serve(ctx context.Context, address string, chunks chunk.ChunksServer) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := rpc.NewServer(rpc.BorrowRequests(), rpc.MaxMessageSize(2*maxChunk))
	chunk.RegisterChunksServer(server, chunks)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	fmt.Println("serving on", listener.Addr())
	select {
	case <-ctx.Done():
	case err := <-served:
		return err
	}
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}

// runSwitch is "verbatim switch" in brief, so that the example needs no other program.
func runSwitch(ctx context.Context, flags *flag.FlagSet, args []string) error {
	address := flags.String("listen", "", "serve on this `address` of one interface")
	if flags.Parse(args) != nil || flags.NArg() != 0 || *address == "" {
		return errors.New(usage)
	}
	s, err := mcast.ListenSwitch(*address, mcast.SwitchConfig{})
	if err != nil {
		return err
	}
	fmt.Println("serving on", s.Addr())
	<-ctx.Done()
	return s.Close()
}

func runPut(ctx context.Context, flags *flag.FlagSet, args []string) error {
	replicas := flags.String("replicas", "", "all the replicas' `targets`, with commas between")
	relay := flags.String("switch", "", "the `address` of a switch")
	mode := flags.String("mode", "", "switch, multicast, chain or fanout, instead of the first that works")
	lag := flags.Int64("max-lag", 64<<20, "how many `bytes` to hold for a slow replica before evicting it")
	if flags.Parse(args) != nil || flags.NArg() != 1 || *replicas == "" {
		return errors.New(usage)
	}
	if mcast.Mode(*mode) == mcast.Switched && *relay == "" {
		return errors.New("-mode switch needs -switch, the address of a running switch")
	}
	w, err := dialWriter(ctx, split(*replicas), rpc.Switch(*relay), rpc.GroupMode(mcast.Mode(*mode)), rpc.MaxLag(*lag, 0))
	if err != nil {
		return err
	}
	defer w.close(ctx)
	if s := w.group.Status(); *relay != "" && s.Cause != nil {
		log.Printf("writing by %s, and not by %v", s.Mode, s.Cause)
	}
	id, err := putFile(ctx, w, flags.Arg(0))
	if err != nil {
		return err
	}
	_, err = fmt.Println(nameOf(id))
	return err
}

func runGet(ctx context.Context, flags *flag.FlagSet, args []string) error {
	replicas := flags.String("replicas", "", "replicas' `targets`, with commas between, in the order to ask them")
	timeout := flags.Duration("timeout", readTimeout, "how long to wait for one replica before asking the next")
	if flags.Parse(args) != nil || flags.NArg() != 2 || len(split(*replicas)) == 0 {
		return errors.New(usage)
	}
	if *timeout <= 0 {
		return errors.New("-timeout must be positive")
	}
	id, err := parseID(flags.Arg(0))
	if err != nil {
		return err
	}
	r, err := newReader(split(*replicas), *timeout)
	if err != nil {
		return err
	}
	defer r.close()
	return getFile(ctx, r, id, flags.Arg(1))
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}
