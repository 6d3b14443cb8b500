//go:build linux

package soak

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/netem"
)

// childVariable makes the test binary a child, and holds its setup.
const childVariable = "VERBATIM_SOAK_CHILD"

// The last process of each role is mortal: it is killed and replaced again and again.
// The others are only ever stopped, and last the whole soak.
const (
	servers, switches, clients, ranks      = 3, 2, 2, 4
	mortalServer, mortalClient, mortalRank = servers - 1, clients - 1, ranks - 1
)

type role string

const (
	serverRole role = "servers"
	switchRole role = "switches"
	clientRole role = "clients"
	rankRole   role = "ranks"
)

// A setup is what a child is told at its start.
type setup struct {
	Role  role
	Index int
	// Life differs for each process that a soak starts.
	Seed, Life uint64
	Largest    int
	Patience   time.Duration

	// Board is the file of the board, and Profile one for the heap at each measurement.
	Board, Profile   string
	Servers          [servers][frontends]string
	Switches         [switches]string
	Certificate, Key []byte
}

// A command goes to a child's standard input. It answers each with its usage, which
// is zero unless the verb is measure.
type command struct {
	Verb   verb
	Faults netem.Faults
}

type verb string

const (
	measure  verb = "measure"
	damage   verb = "damage"    // the packets of a server or a rank
	shutDown verb = "shut down" // a server
	work     verb = "work"      // a client starts calling
	rest     verb = "rest"      // it stops, and proves that its lasting connections work
	leave    verb = "leave"     // it closes them
)

// A world is a child's view of the soak.
type world struct {
	setup
	board *board
	tls   *tls.Config
}

func TestMain(m *testing.M) {
	encoded := os.Getenv(childVariable)
	if encoded == "" {
		os.Exit(m.Run())
	}
	debug.SetTraceback("all")
	w := new(world)
	check(json.Unmarshal([]byte(encoded), &w.setup))
	board, _, err := mapBoard(w.Board)
	check(err)
	w.board, w.tls = board, w.tlsConfig()
	gauge := newGauge()
	obey := map[role]func(int) func(command){serverRole: w.serve, switchRole: w.relay, clientRole: w.call, rankRole: w.reduce}[w.Role](w.Index)

	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for c := (command{}); in.Decode(&c) == nil; {
		var u usage
		obey(c)
		if c.Verb == measure {
			u = gauge.read()
			writeHeapProfile(w.Profile)
		}
		check(out.Encode(u))
	}
}

// tlsConfig serves both ends, which have and trust the same certificate.
func (s *setup) tlsConfig() *tls.Config {
	pool := x509.NewCertPool()
	pool.AddCert(must(x509.ParseCertificate(s.Certificate)))
	return &tls.Config{
		RootCAs:      pool,
		Certificates: []tls.Certificate{{Certificate: [][]byte{s.Certificate}, PrivateKey: must(x509.ParsePKCS8PrivateKey(s.Key))}},
	}
}

// demand fails unless done is called within the soak's patience.
func (w *world) demand(what ...any) (done func()) {
	timer := time.AfterFunc(w.Patience, func() { failf("no progress for %v: %v", w.Patience, what) })
	return func() { timer.Stop() }
}

// failf ends a child, and so the soak. It panics on a goroutine of its own, since a
// server would recover a handler's panic.
func failf(format string, args ...any) {
	go panic(time.Now().Format("15:04:05.000000 ") + fmt.Sprintf(format, args...))
	select {}
}

func check(err error) {
	if err != nil {
		failf("%v", err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
