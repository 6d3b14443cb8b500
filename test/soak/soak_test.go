//go:build linux

package soak

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/certs"
)

var (
	duration = flag.Duration("duration", 1500*time.Millisecond, "how long each soak makes calls and faults")
	seed     = flag.Uint64("seed", 1, "what the calls and the faults are drawn from; 0 picks one")
	patience = flag.Duration("patience", 90*time.Second, "how long a call, a dial or a release may take")
)

const (
	shortestRound, mostRounds = 7 * time.Second, 20
	// restFor lets the calls that were given up in a round end at their servers.
	restFor = 2200 * time.Millisecond
	// largestInHaste is the largest message where time or CPU is short. It is still many windows.
	largestInHaste = 8 * mib
)

func TestSoak(t *testing.T) {
	largest := largestMessage
	if *duration < shortestRound {
		largest = largestInHaste
	}
	newSoak(t, largest).run()
}

// A soak conducts the processes, and makes no calls itself.
type soak struct {
	t *testing.T
	// ctx ends with the first failure.
	ctx  context.Context
	fail context.CancelCauseFunc

	duration         time.Duration
	setup            setup
	board            *board
	executable, logs string
	processes        []*process
	lives            atomic.Uint64
	// journal has the time of each fault, for whoever looks into a failure.
	journal *log.Logger
}

func newSoak(t *testing.T, largest int) *soak {
	logs := must(os.MkdirTemp("", "verbatim-soak-")) //nolint:usetesting // the logs of a failure must outlive the test
	s := &soak{t: t, duration: *duration, executable: must(os.Executable()), logs: logs}
	s.ctx, s.fail = context.WithCancelCause(t.Context())
	t.Cleanup(func() {
		if !t.Failed() {
			check(os.RemoveAll(s.logs))
		}
	})
	journal := must(os.Create(filepath.Join(s.logs, "faults.log")))
	t.Cleanup(func() { check(journal.Close()) })
	s.journal = log.New(journal, "", log.Lmicroseconds)

	certificate := certs.New().Issue("127.0.0.1")
	s.setup = setup{
		Seed: cmp.Or(*seed, rand.Uint64()), Largest: largest, Patience: *patience, Board: filepath.Join(t.TempDir(), "board"),
		Certificate: certificate.Certificate[0], Key: must(x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)),
	}
	board, unmap, err := mapBoard(s.setup.Board)
	check(err)
	t.Cleanup(func() { check(unmap()) })
	s.board = board
	board.record(s.setup.Seed)

	addresses := freeAddresses(servers*int(frontends) + switches)
	for i := range servers {
		addresses = addresses[copy(s.setup.Servers[i][:], addresses):]
	}
	copy(s.setup.Switches[:], addresses)
	s.add(serverRole, servers)
	s.add(switchRole, switches)
	s.add(clientRole, clients)
	s.add(rankRole, ranks)
	return s
}

// freeAddresses avoids ephemeral ports, which the kernel could give away while a
// process is down.
func freeAddresses(n int) (addresses []string) {
	const lowest, ephemeral = 10000, 32768
	for len(addresses) < n {
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", lowest+rand.IntN(ephemeral-lowest))); err == nil {
			defer l.Close()
			addresses = append(addresses, l.Addr().String())
		} else if !errors.Is(err, syscall.EADDRINUSE) {
			check(err)
		}
	}
	return addresses
}

func (s *soak) add(r role, n int) {
	for i := range n {
		s.processes = append(s.processes, &process{soak: s, role: r, index: i, mortal: i == n-1})
	}
}

// each calls f for all processes at once.
func (s *soak) each(f func(*process)) {
	var all sync.WaitGroup
	for _, p := range s.processes {
		all.Go(func() { f(p) })
	}
	all.Wait()
}

func (s *soak) tellAll(v verb) { s.each(func(p *process) { p.tell(command{Verb: v}) }) }

func (s *soak) run() {
	s.t.Logf("-seed %d", s.setup.Seed)
	began := time.Now()
	s.each((*process).start)
	rounds := min(max(int(s.duration/shortestRound), 1), mostRounds)
	for round := 1; round <= rounds && s.ctx.Err() == nil; round++ {
		s.round(round, s.duration/time.Duration(rounds))
		if rounds > 1 && sleep(s.ctx, restFor) {
			s.each(func(p *process) { p.rests = append(p.rests, p.tell(command{Verb: measure}).Held) })
		}
	}
	for extra, since := 1, time.Now(); len(s.board.missing(s.duration)) > 0 && s.ctx.Err() == nil; extra++ {
		if extra > mostRounds && time.Since(since) > s.setup.Patience {
			s.fail(fmt.Errorf("there were no %q", s.board.missing(s.duration)))
		}
		s.round(rounds+extra, min(s.duration, shortestRound))
	}
	s.each((*process).checkGrowth)
	s.tellAll(leave)
	s.each((*process).settle)

	s.t.Logf("after %v:\n%s", time.Since(began).Round(time.Second/10), s.report())
	signal := syscall.SIGKILL
	if s.ctx.Err() != nil {
		s.t.Errorf("%v\nThe faults, and the stacks and heap of every process, are in %s", context.Cause(s.ctx), s.logs)
		signal = syscall.SIGQUIT
	}
	s.each(func(p *process) { p.end(signal) })
}

// round is a time of calls and faults, and then of recovery.
func (s *soak) round(round int, length time.Duration) {
	s.tellAll(work)
	if s.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, length)
	defer cancel()
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() { s.launchJobs(ctx) })
	s.each(func(p *process) {
		p.torment(ctx, rand.New(rand.NewPCG(s.setup.Seed, uint64(round*len(s.processes)+slices.Index(s.processes, p)))))
	})
	s.tellAll(rest)
}

func (s *soak) report() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	s.board.writeCounts(table)
	fmt.Fprint(table, "\nat the start and the end")
	for r := range resources {
		fmt.Fprintf(table, "\t%v", r)
	}
	for _, p := range s.processes {
		fmt.Fprintf(table, "\n%v", p)
		for r := range resources {
			fmt.Fprintf(table, "\t%d, %d", p.first.Held[r], p.last.Held[r])
		}
	}
	fmt.Fprint(table, "\n\nKiB of heap after each round\n")
	for _, p := range s.processes {
		if !p.mortal {
			fmt.Fprint(table, p)
			for _, held := range p.rests {
				fmt.Fprintf(table, "\t%d", held[heapBytes]/kib)
			}
			fmt.Fprint(table, "\n")
		}
	}
	check(table.Flush())
	return text.String()
}
