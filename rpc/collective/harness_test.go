package collective

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/tcp"
)

var sweep = flag.Bool("sweep", false, "kill a rank at every step in all jobs of 2 to 17 ranks")

func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] == "print-place" {
		p := must(environment(os.Getenv).place())
		fmt.Println(p.root, p.job)
		return
	}
	// No rank is taken for stopped because the machine is busy. job.pause shortens the first again.
	answerTimeout, closeLinger = testutil.Patience, testutil.Patience
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// patient is a context that turns a hang into a failure.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Patience)
	t.Cleanup(cancel)
	return ctx
}

// listen returns listeners, and targets in which they take the place of ADDRESS.
func listen(ranks int, target string) (listeners []net.Listener, targets []string) {
	for range ranks {
		l := must(net.Listen("tcp", "127.0.0.1:0"))
		listeners, targets = append(listeners, l), append(targets, strings.Replace(target, "ADDRESS", l.Addr().String(), 1))
	}
	return listeners, targets
}

type job []*Comm

// together runs f for each of so many ranks at once.
func together(ranks int, f func(rank int) error) []error {
	errs := make([]error, ranks)
	var all sync.WaitGroup
	for rank := range ranks {
		all.Go(func() { errs[rank] = f(rank) })
	}
	all.Wait()
	return errs
}

func startJob(t testing.TB, ranks int, target string, opts ...Option) job {
	return startJobWith(t, ranks, target, func(int) []Option { return opts })
}

func startJobWith(t testing.TB, ranks int, target string, opts func(rank int) []Option) job {
	t.Helper()
	listeners, targets := listen(ranks, target)
	j, ctx := make(job, ranks), patient(t)
	t.Cleanup(j.close)
	if err := errors.Join(together(ranks, func(rank int) (err error) {
		j[rank], err = Join(ctx, rank, targets, append([]Option{Listener(listeners[rank])}, opts(rank)...)...)
		return err
	})...); err != nil {
		t.Fatal(err)
	}
	return j
}

func (j job) close() {
	for _, c := range j {
		if c != nil {
			_ = c.Close()
		}
	}
}

func (j job) try(f func(c *Comm) error) []error {
	return together(len(j), func(rank int) error { return f(j[rank]) })
}

func (j job) do(t testing.TB, f func(c *Comm) error) {
	t.Helper()
	if err := errors.Join(j.try(f)...); err != nil {
		t.Fatal(err)
	}
}

// blamed checks that an error has a cause, names a rank, and has some words.
func blamed(t *testing.T, err, cause error, rank int, words ...string) {
	t.Helper()
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Rank != rank || !errors.Is(err, cause) {
		t.Fatalf("the error is %q, and should blame rank %d for %q", err, rank, cause)
	}
	for _, w := range words {
		if !strings.Contains(err.Error(), w) {
			t.Errorf("the error %q does not say %q", err, w)
		}
	}
}

// A spy is TCP for one rank, which counts what it sends and can stop it. Its links are not pollers.
type spy struct {
	tcp.Transport
	// messages counts the frames of data, and bytes what they and the chunks hold.
	messages, bytes atomic.Int64
	// With lastMessage set, the rank dies when it would send more than lastMessage-1.
	lastMessage atomic.Int64
	mute        atomic.Bool
	// recordSize and chunkSize, if set, replace the links' own.
	recordSize, chunkSize int
	// between, if set, wraps each endpoint.
	between func(transports.Endpoint) transports.Endpoint

	mu    sync.Mutex
	links []transports.Link
}

func (t *spy) option() Option { return Links(auto.Config{Transports: []transports.Transport{t}}) }

func (t *spy) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	return t.wrap(t.Transport.Dial(ctx, s))
}

func (t *spy) Accept(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	return t.wrap(t.Transport.Accept(ctx, s))
}

func (t *spy) wrap(link transports.Link, err error) (transports.Link, error) {
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.links = append(t.links, link)
	return spiedLink{link, t}, nil
}

// kill ends the rank's links without a word, as its death would.
func (t *spy) kill() {
	t.mute.Store(true)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, link := range t.links {
		_ = link.Close()
	}
}

type spiedLink struct {
	transports.Link
	spy *spy
}

func (l spiedLink) Start(e transports.Endpoint) {
	if l.spy.between != nil {
		e = l.spy.between(e)
	}
	l.Link.Start(spiedEnd{e, l.spy})
}

func (l spiedLink) Sizes() (record, chunk int) {
	if l.spy.recordSize > 0 {
		return l.spy.recordSize, l.spy.chunkSize
	}
	return l.Link.Sizes()
}

type spiedEnd struct {
	transports.Endpoint
	spy *spy
}

func (e spiedEnd) Pending() transports.Pending {
	pending, last := e.Endpoint.Pending(), e.spy.lastMessage.Load()
	if pending != 0 && last > 0 && e.spy.messages.Load() >= last-1 && !e.spy.mute.Swap(true) {
		go e.spy.kill()
	}
	if e.spy.mute.Load() {
		return 0
	}
	return pending
}

func (e spiedEnd) Receive(record []byte) error {
	if e.spy.mute.Load() {
		return nil
	}
	return e.Endpoint.Receive(record)
}

func (e spiedEnd) NextRecord() *mem.Buffer {
	record := e.Endpoint.NextRecord()
	if kind := frameKind(record.Bytes()[0]); kind == frameData || kind == frameChunk {
		e.spy.messages.Add(1)
		e.spy.bytes.Add(int64(len(record.Bytes()) - headerSize))
	}
	return record
}

func (e spiedEnd) NextChunk(pieces [][]byte) ([][]byte, bool) {
	pieces, ok := e.Endpoint.NextChunk(pieces)
	e.spy.bytes.Add(int64(len(pieces[len(pieces)-1])))
	return pieces, ok
}

// pause silences a rank, and has the others give up on it at once.
func (j job) pause(spies []spy, rank int) {
	spies[rank].mute.Store(true)
	for _, c := range j {
		c.mu.Lock()
		if p := c.peers[rank]; p != nil {
			p.answerTimeout = time.Millisecond
		}
		c.mu.Unlock()
	}
}

func startSpied(t testing.TB, ranks int, opts ...Option) (job, []spy) {
	spies := make([]spy, ranks)
	j := startJobWith(t, ranks, "tcp://ADDRESS", func(rank int) []Option { return append([]Option{spies[rank].option()}, opts...) })
	j.do(t, func(c *Comm) error { return Barrier(t.Context(), c) })
	return j, spies
}
