//go:build unix

package rpc_test

import (
	"flag"
	"syscall"
	"testing"
)

var idleSessions = flag.Int("sessions", 1000, "how many connections TestIdleSessionsAreSmall makes")

func TestIdleSessionsAreSmall(t *testing.T) {
	const budget, spareFiles, dialers = 32 * kib, 1000, 20
	sessions := *idleSessions
	// Go has raised the limit as far as it may, and does so in the child too.
	var files syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	if files.Cur < uint64(sessions+spareFiles) {
		t.Skipf("%d sessions need as many open files, and the limit is %d; raise it with ulimit -Hn", sessions, files.Cur)
	}

	server, address := spawn(t, "server")
	defer func() { _ = server.Kill() }() // clients that closed first would each tie up a port for a minute
	meter := newClient(must(connect(t, "ud", address)))
	memory := func() int { return int(must(meter.Unary(bounded(t), &note{Text: "memory"})).Id()) }
	before := memory()
	clients := make([]client, sessions)
	forAll := func(f func(i int)) {
		concurrently(dialers, func(first int) {
			for i := first; i < sessions && !t.Failed(); i += dialers {
				f(i)
			}
		})
	}
	forAll(func(i int) {
		conn, err := connect(t, "ud", address)
		if err != nil {
			t.Errorf("session %d: %v", i, err)
			return
		}
		clients[i] = newClient(conn)
		roundTrip(t, clients[i], uint64(i), 64)
	})
	each := (memory() - before) / sessions
	t.Logf("%d idle sessions take %d bytes of heap and stacks each", sessions, each)
	if each >= budget || each <= 0 {
		t.Errorf("want between 0 and %d", budget)
	}
	forAll(func(i int) { roundTrip(t, clients[i], uint64(i), 64) })
}

func TestIncast(t *testing.T) {
	over(t, rdmaTransports, func(t *testing.T, transport string) {
		_, address := spawn(t, "server")
		clients := make([]client, 100)
		for i := range clients {
			clients[i] = newClient(must(connect(t, transport, address)))
		}
		concurrently(len(clients), func(i int) { roundTrip(t, clients[i], uint64(i), mib) })
	})
}
