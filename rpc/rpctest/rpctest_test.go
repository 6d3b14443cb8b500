package rpctest_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeT records what a test would be told. Fatalf panics with its message.
type fakeT struct {
	log      string
	failed   bool
	cleanups []func()
}

func (t *fakeT) Helper()                           {}
func (t *fakeT) Failed() bool                      { return t.failed }
func (t *fakeT) Cleanup(f func())                  { t.cleanups = append(t.cleanups, f) }
func (t *fakeT) Logf(format string, args ...any)   { t.log += fmt.Sprintf(format, args...) }
func (t *fakeT) Errorf(format string, args ...any) { t.failed = true; t.Logf(format, args...) }
func (t *fakeT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func (t *fakeT) end() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}

func put(t *testing.T, conn *rpc.Conn) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := kv.NewStoreClient(conn).Put(ctx, &kv.PutRequest{Value: make([]byte, 64<<10)}); err != nil {
		t.Fatal(err)
	}
}

func TestEachFaultStrikesAloneUntilHealed(t *testing.T) {
	harm := func(c rpctest.Counts) [6]uint64 {
		return [...]uint64{c.Lost, c.Duplicated, c.Reordered, c.Corrupted, c.Marked, c.Trimmed}
	}
	for _, transport := range []string{"rc", "ud"} {
		for i, faults := range []rpctest.Faults{{Loss: 0.1}, {Duplicate: 0.1}, {Reorder: 0.1}, {Corrupt: 0.1}, {Mark: 0.1}, {Trim: 0.1}} {
			srv := rpctest.NewServer(t)
			kv.RegisterStoreServer(srv, new(counter))
			// This client knows nothing of rpctest.
			conn, err := rpc.Dial(t.Context(), transport+"://"+srv.Addr()+"?recovery=dcp")
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = conn.Close() })
			srv.SetFaults(faults)
			for range 20 {
				put(t, conn)
			}
			srv.SetFaults(rpctest.Faults{})
			put(t, conn) // a batch may have been under way
			struck := srv.Counts()
			for j, n := range harm(struck) {
				// A packet that is too short to trim is lost.
				if (n > 0) != (i == j) && (faults.Trim == 0 || j != 0) {
					t.Errorf("%s with %+v: %+v", transport, faults, struck)
				}
			}
			put(t, conn)
			if healed := srv.Counts(); harm(healed) != harm(struck) || healed.Sent <= struck.Sent || healed.Received <= struck.Received {
				t.Errorf("%s, healed at %+v: %+v", transport, struck, healed)
			}
		}
	}
}

func TestDelayAppliesBothWays(t *testing.T) {
	const delay = 10 * time.Millisecond
	srv := rpctest.NewServer(t)
	kv.RegisterStoreServer(srv, new(counter))
	conn := srv.Dial("rc")
	srv.SetFaults(rpctest.Faults{Delay: delay})
	began := time.Now()
	put(t, conn)
	if time.Since(began) < 2*delay {
		t.Errorf("a call took %v", time.Since(began))
	}
}

func TestSeedIsPrintedOnFailureOnly(t *testing.T) {
	t.Setenv("VERBATIM_SEED", "")
	passing, failing := new(fakeT), &fakeT{failed: true}
	first, second := rpctest.NewServer(passing), rpctest.NewServer(failing)
	passing.end()
	failing.end()
	if want := fmt.Sprint("VERBATIM_SEED=", second.Seed()); passing.log != "" || !strings.Contains(failing.log, want) {
		t.Errorf("a pass logged %q, and a failure %q", passing.log, failing.log)
	}
	t.Setenv("VERBATIM_SEED", fmt.Sprint(second.Seed()))
	if replay := rpctest.NewServer(t); replay.Seed() != second.Seed() || first.Seed() == second.Seed() {
		t.Errorf("the seeds were %d and %d, and the replay's %d", first.Seed(), second.Seed(), replay.Seed())
	}
}

func TestServerEndsWithTheTest(t *testing.T) {
	fake := new(fakeT)
	srv := rpctest.NewServer(fake)
	conn := srv.Dial("tcp")
	fake.end()
	if _, err := kv.NewStoreClient(conn).Put(t.Context(), nil); !strings.Contains(fmt.Sprint(err), "was closed") {
		t.Errorf("a call afterwards gave %v", err)
	}
	if err := srv.ListenAndServe("127.0.0.1:0"); !strings.Contains(fmt.Sprint(err), "shut down") {
		t.Errorf("serving afterwards gave %v", err)
	}
}

func TestMistakesFailTheTest(t *testing.T) {
	for _, tc := range []struct {
		want, seed string
		mistake    func(*fakeT)
	}{
		{"VERBATIM_SEED must be a whole number", "soon", func(t *fakeT) { rpctest.NewServer(t) }},
		{`"quic"`, "", func(t *fakeT) { rpctest.NewServer(t).Dial("quic") }},
		{"from 0 to 1", "", func(t *fakeT) { rpctest.NewServer(t).SetFaults(rpctest.Faults{Loss: 5}) }},
		{"from 0 to 1", "", func(t *fakeT) { rpctest.NewServer(t).SetFaults(rpctest.Faults{Mark: math.NaN()}) }},
		{"not negative", "", func(t *fakeT) { rpctest.NewServer(t).SetFaults(rpctest.Faults{Delay: -1}) }},
		{"MaxMemory", "", func(t *fakeT) { rpctest.NewServer(t, rpc.MaxMemory(0)) }},
	} {
		t.Setenv("VERBATIM_SEED", tc.seed)
		fake := new(fakeT)
		func() {
			defer func() { fake.Logf("%v", recover()) }()
			tc.mistake(fake)
		}()
		fake.end()
		if !strings.Contains(fake.log, tc.want) {
			t.Errorf("got %q, want %q", fake.log, tc.want)
		}
	}
}
