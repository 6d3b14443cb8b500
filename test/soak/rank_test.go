//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/collective"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// lookEvery is how often a process that waits for the launcher looks at the board.
const lookEvery = 10 * time.Millisecond

// reduce starts a rank's process, which takes part in each job that it is a member of.
func (w *world) reduce(index int) (obey func(command)) {
	l := &w.board.launcher
	if index == mortalRank {
		l.calling.Store(false)
	}
	devices, damageTo := w.damagedDevices()
	offer := func() (listener *net.TCPListener, port, latest uint64) {
		listener = must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		port, latest = uint64(listener.Addr().(*net.TCPAddr).Port), l.latest.Load()
		l.offers[index].Store(uint32(port))
		return listener, port, latest
	}
	listener, port, seen := offer()
	go func() {
		for ; ; time.Sleep(lookEvery) {
			number := l.latest.Load()
			if number == seen || l.tickets[index].Load() != number<<portBits|port {
				continue
			}
			j := w.job(number)
			if rank := slices.Index(j.members, index); rank >= 0 {
				j.run(rank, listener, devices)
			} else {
				check(listener.Close())
			}
			listener, port, seen = offer()
		}
	}()
	return func(c command) {
		if c.Verb == damage {
			damageTo(c.Faults)
		}
	}
}

func (j *job) run(rank int, listener net.Listener, devices *auto.Devices) {
	c, err := j.join(rank, listener, devices)
	if err != nil {
		if !j.killed() && !j.cancelled {
			failf("%v: no fault explains that rank %d cannot join: %v", j, rank, err)
		}
		j.board.count("joins that met a fault")
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if j.cancelled && rank == j.canceller {
		defer time.AfterFunc(j.limit, cancel).Stop()
	}
	if calling := &j.board.launcher.calling; j.members[rank] == mortalRank {
		calling.Store(true)
		defer calling.Store(false)
	}
	// The vector of each call is looked at again after the next, and that of the last after Close.
	var lent []uint32
	checkUntouched := func() {
		if slices.ContainsFunc(lent, func(v uint32) bool { return v != 0 }) {
			failf("%v: a vector of rank %d was written to after its call had returned", j, rank)
		}
	}
	for n := 0; n <= j.length && err == nil; n++ {
		done := j.demand(j, "call", n)
		var data []uint32
		data, err = j.call(ctx, c, n)
		done()
		clear(data)
		checkUntouched()
		lent = data
	}
	j.explain(rank, err)
	defer j.demand("the end of", j)()
	check(c.Close())
	checkUntouched()
}

func (j *job) join(rank int, listener net.Listener, devices *auto.Devices) (*collective.Comm, error) {
	defer j.demand("joining", j)()
	var targets []string
	for _, process := range j.members {
		targets = append(targets, j.route.to(fmt.Sprint("127.0.0.1:", uint16(j.board.launcher.tickets[process].Load()))))
	}
	opts := []collective.Option{collective.Listener(listener), collective.Links(auto.Config{Transports: devices.Transports()})}
	if j.route.frontend == sealed {
		opts = append(opts, collective.TLS(j.tls))
	}
	if j.switched {
		opts = append(opts, collective.Switch(j.Switches[0]))
	}
	// Ranks may start in any order, so Join would wait for ever for one that was killed first.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		for !j.killed() && sleep(ctx, lookEvery) {
			continue
		}
		cancel()
	}()
	return collective.Join(ctx, rank, targets, opts...)
}

// explain fails unless the end of a job is due to what was done to it.
func (j *job) explain(rank int, err error) {
	failure, _ := errors.AsType[*collective.Error](err)
	switch lost, cancelled := errors.Is(err, collective.ErrLost), errors.Is(err, context.Canceled); {
	case err == nil && rank == 0:
		j.board.count("collective jobs")
	case err == nil:
	case cancelled && j.cancelled && failure.Rank == j.canceller:
		j.board.count("ranks told of a cancellation")
	case lost && j.killed() && j.members[failure.Rank] == mortalRank:
		j.board.count("ranks told of the killed one")
	case cancelled && j.killed():
		j.board.count("joins that met a fault")
	default:
		failf("%v: no fault explains that rank %d got %v", j, rank, err)
	}
}
