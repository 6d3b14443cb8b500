package rpc_test

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/netem"
)

// A ledger counts the runs of an echoing handler, by the request's id.
type ledger struct {
	mu   sync.Mutex
	runs map[uint64]int
	last uint64
}

func newLedger() *ledger { return &ledger{runs: make(map[uint64]int)} }

func (l *ledger) handle(_ context.Context, req view) (*note, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs[req.Id()]++
	return echo(req), nil
}

func (l *ledger) call(t *testing.T, c client, size int) {
	t.Helper()
	l.mu.Lock()
	l.last++
	id := l.last
	l.mu.Unlock()
	roundTrip(t, c, id, size)
}

func (l *ledger) wantEachOnce(t *testing.T) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := uint64(1); id <= l.last; id++ {
		if l.runs[id] != 1 {
			t.Errorf("the handler of call %d ran %d times", id, l.runs[id])
		}
	}
}

func TestExactlyOnceAcrossAWrap(t *testing.T) {
	t.Parallel()
	// Both rc's 24 bits and ud's 32 wrap after this many packets.
	const untilWrap = 100
	nearWrap := func() uint32 { return math.MaxUint32 - untilWrap + 1 }
	for _, way := range [][2]string{{"rc", "gbn"}, {"rc", "irn"}, {"rc", "dcp"}, {"ud", "gbn"}, {"ud", "irn"}, {"ud", "dcp"}} {
		t.Run(way[0]+"/"+way[1], func(t *testing.T) {
			calls := newLedger()
			srv := serve(t, notes{unary: calls.handle}, using(&auto.Devices{FirstSequence: nearWrap}))
			injector := netem.New(netem.Faults{Seed: srv.Seed()})
			c := dial(srv, way[0], using(&auto.Devices{FirstSequence: nearWrap, Wire: injector.Wrap}), rpc.Recovery(way[1]))

			injector.Set(netem.Faults{Loss: 0.05, Duplicate: 0.05, Reorder: 0.05})
			concurrently(4, func(int) {
				for range untilWrap / 2 { // rc numbers small and large messages apart
					calls.call(t, c, 4*kib)
				}
				for _, size := range sizes {
					calls.call(t, c, size)
				}
			})
			calls.wantEachOnce(t)
			if n := injector.Counts(); n.Lost == 0 || n.Duplicated == 0 || n.Reordered == 0 {
				t.Errorf("a kind of fault never struck: %+v", n)
			}
		})
	}
}

func TestLargestMessageUnderFaults(t *testing.T) {
	if race || testing.Short() {
		t.Skip("it takes about 1 GiB of memory")
	}
	t.Parallel()
	const size = 256*mib - 64                                                    // the rest is the table
	data, runs := bytes.Repeat(sharedPattern(1, mib+1), 256), make(chan bool, 2) // no two packets are alike
	srv := serve(t, notes{unary: func(_ context.Context, req view) (*note, error) {
		runs <- bytes.Equal(req.Data(), data[:size])
		return nil, nil
	}})
	c := dial(srv, "rc", rpc.Recovery("irn"))
	srv.SetFaults(rpctest.Faults{Loss: 0.05, Duplicate: 0.05, Reorder: 0.05})
	req := &note{Data: data[:size+64]}
	wantCode(t, kinds["unary"](bounded(t), c, req), codes.ResourceExhausted, "limit of 268435456")
	req.Data = req.Data[:size]
	check(t, kinds["unary"](bounded(t), c, req))
	if len(runs) != 1 || !<-runs {
		t.Error("the handler did not get the message once and intact")
	}
}

// On the soft device, every combination is valid.
func TestEveryCombinationAtOnce(t *testing.T) {
	some := sizes[:len(sizes)-2]
	if !race { // which makes it many times slower
		some = sizes[:len(sizes)-1]
		t.Parallel()
	}
	calls := newLedger()
	srv := serve(t, notes{unary: calls.handle})
	ways, clients := []string{"tcp"}, map[string]client{"tcp": dial(srv, "tcp")}
	for _, transport := range rdmaTransports {
		for _, controller := range cc.Names() {
			for _, scheme := range recovery.Names() {
				conn := srv.Dial(transport, rpc.Controller(controller, nil), rpc.Recovery(scheme))
				info, way := conn.Info(), strings.Join([]string{transport, controller, scheme}, "/")
				if info.Transport != transport || info.Controller != controller || info.Recovery != scheme {
					t.Errorf("asked for %s and got %v", way, info)
				}
				ways, clients[way] = append(ways, way), newClient(conn)
			}
			way := transport + "/" + controller + "/reserve"
			ways, clients[way] = append(ways, way), newClient(srv.Dial(transport, rpc.Controller(controller, cc.Params{"reserve": "on"})))
		}
	}
	mixed := rpctest.Faults{Loss: 0.02, Duplicate: 0.02, Reorder: 0.02, Corrupt: 0.005, Mark: 0.02, Trim: 0.02, Delay: 100 * time.Microsecond}
	srv.SetFaults(mixed)
	atOnce(t, ways, func(t *testing.T, way string) {
		concurrently(len(some), func(i int) { calls.call(t, clients[way], some[i]) })
		converse(t, clients[way], some, len(some))
	})
	srv.SetFaults(rpctest.Faults{})
	concurrently(len(ways), func(i int) { calls.call(t, clients[ways[i]], 64*kib) })
	calls.wantEachOnce(t)
	if n := srv.Counts(); slices.Contains([]uint64{n.Lost, n.Duplicated, n.Reordered, n.Corrupted, n.Marked, n.Trimmed}, 0) {
		t.Errorf("a kind of fault never struck: %+v", n)
	}
}

func TestStats(t *testing.T) {
	over(t, rdmaTransports, func(t *testing.T, transport string) {
		const delay = 500 * time.Microsecond
		srv := serve(t, notes{})
		conn := srv.Dial(transport, rpc.Controller("dcqcn", nil), rpc.Recovery("dcp"))
		if s := conn.Stats(); s.Marks != 0 || s.Trims != 0 {
			t.Errorf("before any fault: %+v", s)
		}
		for _, step := range []struct {
			what   string
			faults rpctest.Faults
			shown  func(now, before transports.Stats) bool
		}{
			{"a window", rpctest.Faults{}, func(s, before transports.Stats) bool {
				return s.Window > 0 && s.Packets > before.Packets && s.MinRTT > 0
			}},
			{"retransmissions", rpctest.Faults{Loss: 0.1}, func(s, before transports.Stats) bool {
				return s.Retransmissions > before.Retransmissions
			}},
			{"trims", rpctest.Faults{Trim: 0.1}, func(s, _ transports.Stats) bool { return s.Trims > 0 }},
			{"marks and a rate", rpctest.Faults{Mark: 0.3}, func(s, _ transports.Stats) bool {
				return s.Marks > 0 && s.Rate > 0 && s.Rate != cc.Unpaced
			}},
			{"the delay", rpctest.Faults{Delay: delay}, func(s, _ transports.Stats) bool { return s.RTT > 3*delay/2 }},
		} {
			before := conn.Stats()
			srv.SetFaults(step.faults)
			eventually(t, "the statistics show "+step.what, func() bool {
				roundTrip(t, newClient(conn), 1, 64*kib)
				return t.Failed() || step.shown(conn.Stats(), before)
			})
		}
	})
}

// A stall of the process rightly adds an acknowledgement or a probe, so it is
// enough that some runs are exact. With a needless packet in each call, none is.
func TestSmallUDCallsCostTwoPackets(t *testing.T) {
	const calls, exactRuns = 20, 3
	srv := serve(t, notes{})
	c, req, exact := dial(srv, "ud"), patterned(1, 64), 0
	eventually(t, "runs of calls cost two packets each", func() bool {
		must(c.Unary(t.Context(), req)) // this one acknowledges what came before
		before := srv.Counts()
		for range calls {
			must(c.Unary(t.Context(), req))
		}
		if after := srv.Counts(); after.Received-before.Received == calls && after.Sent-before.Sent == calls {
			exact++
		}
		return exact == exactRuns
	})
}

func TestDeadDataPathFailsCalls(t *testing.T) {
	t.Parallel()
	atOnce(t, rdmaTransports, func(t *testing.T, transport string) {
		defer bystand(t, dial(serve(t, notes{}), transport))()
		srv := serve(t, notes{})
		c := dial(srv, transport, rpc.PeerTimeout(shortTimeout))
		srv.SetFaults(rpctest.Faults{Loss: 1})
		wantCode(t, kinds["unary"](bounded(t), c, nil), codes.Unavailable, "")
	})
}

func TestAServerWarnsOnceOfAMissingDevice(t *testing.T) {
	log := make(logLines, 8)
	srv := serve(t, notes{}, rpc.Device("missing0"), rpc.Logger(slog.New(slog.NewTextHandler(log, nil))))
	for range 3 {
		_, err := rpc.Dial(bounded(t), srv.Target("rc"))
		wantCode(t, err, codes.Unavailable, "cannot use its device")
	}
	if err := srv.Close(); err != nil { // it waits for the set-ups
		t.Fatal(err)
	}
	if line := await(t, log); !strings.Contains(line, "WARN") || !strings.Contains(line, "cannot use its device") || len(log) > 0 {
		t.Errorf("the log has %d more lines after: %s", len(log), line)
	}
}
