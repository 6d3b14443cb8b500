package collective

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

func TestJoinRefusesWhatCannotWork(t *testing.T) {
	two := []string{"127.0.0.1:1", "127.0.0.1:2"}
	for word, c := range map[string]struct {
		rank    int
		targets []string
		opts    []Option
	}{
		"from 1 to 65536 ranks": {0, nil, nil},
		"not 2":                 {2, two, nil},
		"host:port":             {0, []string{"127.0.0.1:1", "nowhere"}, nil},
		"same address":          {0, []string{"127.0.0.1:1", "tcp://127.0.0.1:1"}, nil},
		"port 0":                {0, []string{"127.0.0.1:1", "127.0.0.1:0"}, nil},
		"collective.Switch":     {0, two, []Option{InNetwork}},
		"3 to a host":           {0, two, []Option{Rails(3, 0)}},
		"not negative":          {0, two, []Option{Rails(0, -1)}},
		"needs a certificate":   {0, two, []Option{TLS(&tls.Config{})}},
		"sealed":                {0, two, []Option{mutualTLS(), Switch("127.0.0.1:3")}},
	} {
		if _, err := Join(t.Context(), c.rank, c.targets, c.opts...); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("the error %v does not say %q", err, word)
		}
	}
}

// startRoot starts rank 0, whose deadline passes when expire is called. expire returns its error.
func startRoot(t *testing.T, l net.Listener, targets []string, opts ...Option) (root *Comm, expire func() error) {
	root, own, err := newComm(configure(append(opts, Listener(l))), 0, len(targets), targets)
	if err != nil {
		t.Fatal(err)
	}
	root.workers.Go(func() { root.accept(own.Config) })
	ctx, cancel := context.WithCancelCause(t.Context())
	result := make(chan error, 1)
	go func() { result <- root.meet(expiring{ctx}) }()
	return root, func() error {
		cancel(context.DeadlineExceeded)
		return <-result
	}
}

func TestJoinNamesTheRankThatNeverCame(t *testing.T) {
	listeners, targets := listen(3, "ADDRESS")
	defer listeners[2].Close()
	root, expire := startRoot(t, listeners[0], targets)
	for _, err := range together(2, func(rank int) error {
		if rank == 0 {
			testutil.Eventually(t, "rank 1 joins", func() bool { _, ok := root.Info(1); return ok })
			return expire()
		}
		_, err := Join(patient(t), 1, targets, Listener(listeners[1]))
		return err
	}) {
		blamed(t, err, context.DeadlineExceeded, 2, "had not connected")
	}
}

func TestRankZeroNamesTheMissingRankWhenAnotherGivesUpFirst(t *testing.T) {
	listeners, targets := listen(3, "ADDRESS")
	defer listeners[2].Close()
	root, result := startRoot(t, listeners[0], targets)
	ctx, expire := context.WithCancelCause(t.Context())
	together(2, func(rank int) error {
		if rank == 0 {
			testutil.Eventually(t, "rank 1 joins", func() bool { _, ok := root.Info(1); return ok })
			expire(context.DeadlineExceeded)
			return nil
		}
		_, err := Join(expiring{ctx}, 1, targets, Listener(listeners[1]))
		return err
	})
	<-root.ended
	blamed(t, result(), context.DeadlineExceeded, 2, "had not connected when the deadline of rank 1")
}

func TestRankZeroSaysWhyALinkWasNotSetUp(t *testing.T) {
	listeners, targets := listen(2, "ADDRESS")
	root, expire := startRoot(t, listeners[0], targets, mutualTLS())
	_, err := Join(patient(t), 1, targets, Listener(listeners[1]), mutualTLS()) // of another authority
	blamed(t, err, ErrLost, 0, "certificate")
	testutil.Eventually(t, "rank 0 has seen it", func() bool {
		root.mu.Lock()
		defer root.mu.Unlock()
		return root.setUpFailure != nil
	})
	blamed(t, expire(), context.DeadlineExceeded, 1, "set-up of a link failed")
}

// A failingListener accepts nothing.
type failingListener struct {
	net.Listener
	err    error
	closed atomic.Bool
}

func (l *failingListener) Accept() (net.Conn, error) {
	if l.closed.Load() {
		return nil, net.ErrClosed
	}
	return nil, l.err
}

func (l *failingListener) Close() error {
	l.closed.Store(true)
	return nil
}

func TestARankThatCannotAcceptSaysSo(t *testing.T) {
	for cause, words := range map[syscall.Errno]string{syscall.EMFILE: "ulimit -n", syscall.EINVAL: "cannot accept links"} {
		_, err := Join(patient(t), 0, []string{"127.0.0.1:1", "127.0.0.1:2"}, Listener(&failingListener{err: cause}))
		blamed(t, err, ErrLost, 0, cause.Error(), words)
	}
}

// outsider returns a Comm that is of no job, to own links.
func outsider(t *testing.T) *Comm {
	c, _, err := newComm(configure(nil), 0, 1, []string{"127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// stranger says hello to a port, after whatever first sends, and returns the answer.
func stranger(t *testing.T, target string, h hello, first func(p *peer)) error {
	c := outsider(t)
	link, info, err := auto.Dial(patient(t), must(auto.ParseTarget(target, auto.Config{})))
	if err != nil {
		t.Fatal(err)
	}
	p := must(c.newPeer(link, info, 0))
	defer p.close()
	must(p.reply(patient(t))) // the challenge
	c.mu.Lock()
	if first != nil {
		first(p)
	}
	p.writeNote(note{Hello: &h})
	c.mu.Unlock()
	_, err = p.reply(patient(t))
	return err
}

func TestAnImpostorOfRankZeroIsNotBelievedAndLearnsNothingOfUse(t *testing.T) {
	listeners, root := listen(2, "ADDRESS")
	defer listeners[0].Close()
	result := make(chan error)
	join := func(p place, opts ...Option) {
		c, err := p.join(patient(t), configure(append(opts, Secret("shared"))))
		if err == nil {
			err = c.Close()
		}
		result <- err
	}
	go join(place{rank: 1, size: 2, root: root[0]})
	link, info, err := auto.Accept(patient(t), must(listeners[0].Accept()), auto.Config{})
	if err != nil {
		t.Fatal(err)
	}
	p := must(outsider(t).newPeer(link, info, unknown))
	defer p.close()
	h := must(p.awaitHello(patient(t)))
	p.say(note{Proof: h.Proof})
	blamed(t, <-result, ErrLost, 0, errImpostor.Error())

	go join(place{rank: 0, size: 2, root: root[1]}, Listener(listeners[1]))
	if err := stranger(t, root[1], *h, nil); err == nil || !strings.Contains(err.Error(), errStranger.Error()) {
		t.Errorf("a hello that is played again gets %v", err)
	}
	go join(place{rank: 1, size: 2, root: root[1]})
	if err := errors.Join(<-result, <-result); err != nil {
		t.Error(err)
	}
}

func TestAStrangerCanNeitherJoinNorDisturb(t *testing.T) {
	listeners, targets := listen(3, "ADDRESS")
	j, joined := make(job, 3), make(chan error, 3)
	defer j.close()
	start := func(rank int) {
		var err error
		j[rank], err = Join(patient(t), rank, targets, Listener(listeners[rank]), Secret(""))
		joined <- err
	}
	go start(0)
	go start(1)

	// It knows all that the ranks do, but does not listen on their targets.
	impostor := must(net.Listen("tcp", "127.0.0.1:0"))
	_, err := Join(patient(t), 1, slices.Replace(slices.Clone(targets), 1, 2, impostor.Addr().String()), Listener(impostor), Secret(""))
	blamed(t, err, ErrLost, 0, "refused")
	_, err = Join(patient(t), 1, []string{targets[0], "127.0.0.1:1"}, Listener(must(net.Listen("tcp", "127.0.0.1:0"))), Secret(""))
	blamed(t, err, ErrLost, 0, "the job has 3 ranks", "expects \"2 ranks")
	_, err = Join(patient(t), 2, targets, Listener(must(net.Listen("tcp", "127.0.0.1:0"))), Secret("other"))
	blamed(t, err, ErrLost, 0, "same secret")

	start(2)
	if err := errors.Join(<-joined, <-joined, <-joined); err != nil {
		t.Fatal(err)
	}
	for _, target := range targets {
		silent, babbling := must(net.Dial("tcp", target)), must(net.Dial("tcp", target))
		defer silent.Close()
		defer babbling.Close()
		_, _ = babbling.Write([]byte("GET / HTTP/1.1\r\n\r\n"))
		for _, first := range []func(*peer){
			nil,
			func(p *peer) { p.writeNote((&Error{1, lost, "a lie"}).note()) },
			func(p *peer) {
				p.writeNote(note{Hello: &hello{Version: version, Rank: 2}})
				p.writeNote((&Error{1, lost, "a lie"}).note())
			},
			func(p *peer) { p.writeNote(note{Inquiry: &inquiry{Number: 99}}) },
			func(p *peer) { p.writeNote(note{Refusal: strings.Repeat("long", maxNote)}) },
			func(p *peer) { p.write(header{kind: frameData, signature: signature{number: 99}}, []byte{1}) },
		} {
			for rank := range 3 {
				if stranger(t, target, hello{Version: version, Rank: rank}, first) == nil {
					t.Errorf("%s took a stranger for rank %d", target, rank)
				}
			}
		}
	}
	runAll(t, j, 10)
}

func TestANewJobWaitsForTheLastToLeaveItsPort(t *testing.T) {
	targets, old, j := []string{testutil.ReserveAddress(t), testutil.ReserveAddress(t)}, make(job, 2), make(job, 2)
	defer old.close()
	defer j.close()
	together(2, func(rank int) error {
		old[rank] = must(Join(patient(t), rank, targets))
		return nil
	})
	_ = old[1].Close()
	if err := errors.Join(together(2, func(rank int) (err error) {
		if rank == 0 {
			if err := stranger(t, targets[0], hello{Version: version, Rank: 1}, nil); err == nil || !strings.Contains(err.Error(), errFormed.Error()) {
				t.Errorf("the old job answers %v", err)
			}
			_ = old[0].Close()
		}
		j[rank], err = Join(patient(t), rank, targets)
		return err
	})...); err != nil {
		t.Fatal(err)
	}
	runAll(t, j, 10)
}

func TestALaunchersRanksCanJoinTwice(t *testing.T) {
	root := testutil.ReserveAddress(t)
	first, second := make(job, 3), make(job, 3)
	defer first.close()
	defer second.close()
	ctx, cancel := context.WithCancel(patient(t))
	defer cancel()
	if err := errors.Join(together(3, func(rank int) (err error) {
		p := place{rank: rank, size: 3, root: root}
		first[rank], err = p.join(ctx, configure(nil))
		if err == nil {
			second[rank], err = p.join(ctx, configure(nil))
		}
		if err != nil {
			cancel()
		}
		return err
	})...); err != nil {
		t.Fatal(err)
	}
	runAll(t, first, 10)
	runAll(t, second, 10)
}

func TestTheTargetsSayHowManyRanksAHostHas(t *testing.T) {
	for hosts, want := range map[string]int{"aabb": 2, "aaab": 1, "abab": 1, "aaa": 3, "aaabbbccc": 3, "aabbb": 1} {
		c := &Comm{size: len(hosts), cfg: new(config)}
		for _, host := range hosts {
			c.targets = append(c.targets, string(host)+":1")
		}
		if got := c.ranksPerHost(); got != want {
			t.Errorf("the hosts %s have %d ranks each, not %d", hosts, got, want)
		}
	}
}

func TestARankListensNoWiderThanItMust(t *testing.T) {
	for address, want := range map[string][2]string{
		"127.0.0.1:7": {"127.0.0.1:7", "127.0.0.1:0"}, "localhost:7": {"localhost:7", "localhost:0"},
		"10.0.0.1:7": {"10.0.0.1:7", ":0"}, "node1:7": {":7", ":0"},
	} {
		if got := [2]string{listenAddress(address, true), listenAddress(address, false)}; got != want {
			t.Errorf("%s gives %v, not %v", address, got, want)
		}
	}
}
