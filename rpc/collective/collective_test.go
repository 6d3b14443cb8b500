package collective

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// An element has its index in the upper half, and a bit for its rank in the lower.
func marked(rank, i int) uint64 { return uint64(i)<<32 | 1<<rank }

func vector[T any](length int, element func(i int) T) []T {
	v := make([]T, length)
	for i := range v {
		v[i] = element(i)
	}
	return v
}

// An operation makes one call with a vector of about so many elements, and checks the result.
type operation func(ctx context.Context, c *Comm, length int) error

var errWrong = errors.New("the result is wrong")

func expect(err error, got []uint64, want func(i int) uint64) error {
	for i := 0; err == nil && i < len(got); i++ {
		if got[i] != want(i) {
			return fmt.Errorf("%w: element %d of %d is %#x, not %#x", errWrong, i, len(got), got[i], want(i))
		}
	}
	return err
}

func own(c *Comm, length int) []uint64 {
	return vector(length, func(i int) uint64 { return marked(c.Rank(), i) })
}

func sumAt(c *Comm, i int) uint64 { return uint64(i*c.Size())<<32 | (1<<c.Size() - 1) }

func allReduceBy(a Algorithm) operation {
	return func(ctx context.Context, c *Comm, length int) error {
		v := own(c, length)
		return expect(AllReduce(ctx, c, v, Sum, a), v, func(i int) uint64 { return sumAt(c, i) })
	}
}

// operations has names, in the order in which every rank runs them.
var operations = []struct {
	name string
	run  operation
}{
	{"auto", allReduceBy(Auto)}, {"doubling", allReduceBy(Doubling)}, {"rabenseifner", allReduceBy(Rabenseifner)},
	{"ring", allReduceBy(Ring)}, {"rail", allReduceBy(Rail)},
	{"reduce-scatter", func(ctx context.Context, c *Comm, length int) error {
		part, err := ReduceScatter(ctx, c, own(c, length), Sum)
		start := c.Rank()*(length/c.Size()) + min(c.Rank(), length%c.Size())
		if err == nil && len(part) != (length+c.Size()-1-c.Rank())/c.Size() {
			return errWrong
		}
		return expect(err, part, func(i int) uint64 { return sumAt(c, start+i) })
	}},
	{"allgather", func(ctx context.Context, c *Comm, length int) error {
		v, want := own(c, length), make([]uint64, 0, length)
		for rank := range c.Size() {
			for range Part(c, v, rank) {
				want = append(want, marked(rank, len(want)))
			}
		}
		return expect(AllGather(ctx, c, v), v, func(i int) uint64 { return want[i] })
	}},
	{"broadcast", func(ctx context.Context, c *Comm, length int) error {
		v, root := own(c, length), length%c.Size()
		return expect(Broadcast(ctx, c, v, root), v, func(i int) uint64 { return marked(root, i) })
	}},
	{"all-to-all", func(ctx context.Context, c *Comm, length int) error {
		n := (length + c.Size() - 1) / c.Size()
		in := own(c, n*c.Size())
		out := in
		if length%2 == 1 {
			out = make([]uint64, len(in))
		}
		return expect(AllToAll(ctx, c, out, in), out, func(i int) uint64 { return marked(i/n, c.Rank()*n+i%n) })
	}},
	{"barrier", func(ctx context.Context, c *Comm, _ int) error { return Barrier(ctx, c) }},
}

func runAll(t *testing.T, j job, lengths ...int) {
	t.Helper()
	ctx := patient(t)
	j.do(t, func(c *Comm) error {
		for _, length := range lengths {
			for _, op := range operations {
				if err := op.run(ctx, c, length); err != nil {
					_ = c.Close()
					return fmt.Errorf("%s of %d at rank %d of %d: %w", op.name, length, c.Rank(), c.Size(), err)
				}
			}
		}
		return nil
	})
}

// railsFor puts several ranks on a host wherever their number allows.
func railsFor(ranks int) Option {
	for _, perHost := range []int{8, 4, 3, 2} {
		if ranks%perHost == 0 && ranks > perHost {
			return Rails(perHost, 2)
		}
	}
	return Rails(0, 0)
}

func TestEveryOperationAtOneToSeventeenRanks(t *testing.T) {
	for ranks := 1; ranks <= 17; ranks++ {
		j, spies := startSpied(t, ranks, railsFor(ranks))
		runAll(t, j, 0, 1, ranks-1, 2053)
		checkBytesSent(t, j, spies)
		j.close()
	}
}

// A spy's links are not polled by their rank, as these are.
func TestEveryOperationInSharedMemory(t *testing.T) {
	for _, ranks := range []int{2, 7, 12} {
		j := startJob(t, ranks, "ADDRESS", railsFor(ranks))
		runAll(t, j, 0, 1, ranks-1, 2053)
		j.close()
	}
}

func mutualTLS() Option {
	client, server := certs.New().Mutual()
	return TLS(&tls.Config{RootCAs: client.RootCAs, ClientCAs: server.ClientCAs, ClientAuth: server.ClientAuth, Certificates: server.Certificates})
}

func TestEveryTransportCarriesSegmentsPastTheWindow(t *testing.T) {
	for _, c := range []struct {
		target string
		opts   []Option
	}{
		{"ADDRESS", nil}, {"tcp://ADDRESS", nil}, {"rc://ADDRESS?device=soft", nil}, {"ud://ADDRESS?device=soft&cc=timely", nil},
		{"ADDRESS", []Option{mutualTLS()}}, {"ud://ADDRESS?device=soft", []Option{mutualTLS()}},
	} {
		t.Run(fmt.Sprint(c.target, len(c.opts)), func(t *testing.T) {
			j := startJob(t, 3, c.target, c.opts...)
			if info, _ := j[2].Info(1); info.Sealed != (c.opts != nil) {
				t.Errorf("the link is %v", info)
			}
			runAll(t, j, 5, 100_003)
			j.do(t, func(c *Comm) error { return allReduceBy(Doubling)(patient(t), c, window/8+1001) })
		})
	}
}

func TestTheSmallestRecordsAndChunksWillDo(t *testing.T) {
	runAll(t, startJob(t, 3, "tcp://ADDRESS", (&spy{recordSize: 128, chunkSize: 131}).option()), 12, 13, 1000)
}

func TestRanksMixTransports(t *testing.T) {
	listeners, targets := listen(4, "ADDRESS")
	targets[1], targets[2] = "tcp://"+targets[1], "rc://"+targets[2]+"?device=soft"
	j := make(job, 4)
	defer j.close()
	if err := errors.Join(together(4, func(rank int) (err error) {
		j[rank], err = Join(patient(t), rank, targets, Listener(listeners[rank]))
		return err
	})...); err != nil {
		t.Fatal(err)
	}
	runAll(t, j, 3, 50_001)
}

// checkBytesSent compares what each rank sends in each operation with the formulas.
func checkBytesSent(t *testing.T, j job, spies []spy) {
	p := len(j)
	levels := bits.Len(uint(p)) - 1
	q := 1 << levels
	n := 8 * p * 48
	formulas := map[string]func(rank int) int{
		"ring": func(int) int { return 2 * n * (p - 1) / p },
		"doubling": func(rank int) int {
			if rank < 2*(p-q) {
				return []int{n*levels + n, n}[rank%2]
			}
			return n * levels
		},
		"rabenseifner": func(rank int) int {
			if rank < 2*(p-q) {
				return []int{2*n*(q-1)/q + 3*n/2, n}[rank%2]
			}
			return 2 * n * (q - 1) / q
		},
		"allgather": func(int) int { return n * (p - 1) / p },
		"barrier":   func(int) int { return 0 },
	}
	formulas["reduce-scatter"], formulas["all-to-all"] = formulas["allgather"], formulas["allgather"]
	for _, op := range operations[1:] {
		total, wantTotal := 0, map[string]int{"broadcast": n * (p - 1), "rail": 2 * n * (p - 1)}[op.name]
		for rank := range spies {
			spies[rank].bytes.Store(0)
		}
		j.do(t, func(c *Comm) error { return op.run(patient(t), c, n/8) })
		for rank, c := range j {
			history := c.History()
			got, recorded := int(spies[rank].bytes.Load()), int(history[len(history)-1].Sent)
			if formula := formulas[op.name]; got != recorded || formula != nil && got != formula(rank) {
				t.Errorf("%s: rank %d of %d sent %d bytes of a vector of %d, and recorded %d", op.name, rank, p, got, n, recorded)
			}
			total += got
		}
		if formulas[op.name] == nil && total != wantTotal {
			t.Errorf("%s: %d ranks sent %d bytes, not %d", op.name, p, total, wantTotal)
		}
	}
}

// noise has magnitudes so far apart that nearly every order of additions rounds differently.
func noise(rank, length int) []float32 {
	random := rand.New(rand.NewPCG(uint64(rank), 0))
	return vector(length, func(int) float32 { return float32(random.NormFloat64()) * float32(int(1)<<random.IntN(20)) })
}

// sumNoise returns the bits that every rank got.
func sumNoise(t *testing.T, j job, length int, opts ...CallOption) []byte {
	t.Helper()
	sums := make([][]byte, len(j))
	j.do(t, func(c *Comm) error {
		v := noise(c.Rank(), length)
		sums[c.Rank()] = reduce.Bytes(v)
		return AllReduce(patient(t), c, v, Sum, opts...)
	})
	if len(slices.CompactFunc(sums, bytes.Equal)) != 1 {
		t.Fatal("the ranks have different bits")
	}
	return sums[0]
}

func TestNeitherTheRunNorTheMeasurementChangesTheBits(t *testing.T) {
	first, second := startJob(t, 5, "ADDRESS"), startJob(t, 5, "tcp://ADDRESS")
	for rank := range first {
		first[rank].costs, second[rank].costs = costs{message: 1e9}, costs{send: 1}
	}
	for _, length := range []int{1001, 5*segmentSize/4 - 1, 5 * segmentSize / 4} {
		if !bytes.Equal(sumNoise(t, first, length), sumNoise(t, second, length)) {
			t.Errorf("two runs differ at %d elements", length)
		}
	}
	for i, want := range [][2]Algorithm{{Doubling, Rabenseifner}, {Doubling, Rabenseifner}, {Ring, Ring}} {
		if got := [2]Algorithm{first[0].History()[i].Algorithm, second[0].History()[i].Algorithm}; got != want {
			t.Errorf("call %d ran %v, not %v", i, got, want)
		}
	}
	if bytes.Equal(sumNoise(t, first, 1001, Ring), sumNoise(t, first, 1001, Doubling)) {
		t.Error("these values cannot tell one order of additions from another")
	}
}

func reduces[T Number](t *testing.T, j job, of func(int) T, results ...int) {
	t.Helper()
	for op, want := range results {
		j.do(t, func(c *Comm) error {
			v := slices.Repeat([]T{of([]int{3, -2, 5}[c.Rank()])}, 67)
			if err := AllReduce(patient(t), c, v, Op(op)); err != nil || slices.Equal(v, slices.Repeat([]T{of(want)}, 67)) {
				return err
			}
			return fmt.Errorf("the %v of %T is %v, not %v", Op(op), v[0], v, of(want))
		})
	}
}

func TestNamedAndFloatTypesReduce(t *testing.T) {
	type celsius float64
	j := startJob(t, 3, "ADDRESS")
	reduces(t, j, func(i int) int { return i }, 6, -30, -2, 5)
	reduces(t, j, func(i int) uint { return uint(i) }, 6, -30, 3, -2)
	reduces(t, j, func(i int) uintptr { return uintptr(i) }, 6, -30, 3, -2)
	reduces(t, j, func(i int) float32 { return float32(i) }, 6, -30, -2, 5)
	reduces(t, j, func(i int) celsius { return celsius(i) }, 6, -30, -2, 5)
	reduces(t, j, func(i int) BFloat16 { return NewBFloat16(float32(i)) }, 6, -30, -2, 5)
	if got := NewBFloat16(1.00390625 + 1e-6).Float32(); got != 1.0078125 {
		t.Errorf("a value just past a tie rounds to %v", got)
	}
}

func TestEachCallLeavesASpanAndARecord(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	j := startJobWith(t, 2, "ADDRESS", func(rank int) []Option { return []Option{TracerProvider(provider)}[:rank] })
	ctx, parent := provider.Tracer("").Start(patient(t), "step")
	first := make(chan error)
	go func() { first <- AllReduce(ctx, j[0], make([]int32, 10), Max, Ring) }()
	testutil.Eventually(t, "rank 0 enters", j[0].isRunning)
	if err := errors.Join(AllReduce(ctx, j[1], make([]int32, 10), Max, Ring), <-first); err != nil {
		t.Fatal(err)
	}
	early, late := j[0].History()[0], j[1].History()[0]
	if early.Entered.After(late.Entered) || early.Left.Before(late.Entered) || late.Left.Before(late.Entered) ||
		late.Number != 1 || late.Operation != "allreduce" || late.Bytes != 40 || late.Err != nil {
		t.Errorf("the records are %+v and %+v", early, late)
	}
	_ = j[0].Close()
	err := Barrier(ctx, j[1])
	got := spans.Ended()
	if len(got) != 2 || got[0].Name() != "collective/allreduce" || !got[0].Parent().Equal(parent.SpanContext()) ||
		!slices.Contains(got[0].Attributes(), attribute.String("verbatim.collective.algorithm", "ring")) ||
		!slices.Contains(got[0].Attributes(), attribute.Int("verbatim.collective.rank", 1)) ||
		got[1].Status() != (sdktrace.Status{Code: codes.Error, Description: err.Error()}) {
		t.Errorf("the spans are %+v", tracetest.SpanStubsFromReadOnlySpans(got))
	}
}

func (c *Comm) isRunning() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running
}

func TestHistoryKeepsTheLatestCalls(t *testing.T) {
	j := startJob(t, 1, "ADDRESS")
	for range historySize + 5 {
		j.do(t, func(c *Comm) error { return Barrier(t.Context(), c) })
	}
	if h := j[0].History(); len(h) != historySize || h[0].Number != 6 || h[historySize-1].Number != historySize+5 {
		t.Errorf("it has %d records from number %d", len(h), h[0].Number)
	}
}
