package collective

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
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

func TestJoinNamesTheRankThatNeverCame(t *testing.T) {
	listeners, targets := listen(3, "ADDRESS")
	defer listeners[2].Close()
	ctx, expire := context.WithCancelCause(t.Context())
	defer expire(nil)
	root, own, err := newComm(configure([]Option{Listener(listeners[0])}), 0, 3, targets)
	if err != nil {
		t.Fatal(err)
	}
	root.workers.Go(func() { root.accept(own.Config) })
	for _, err := range together(3, func(rank int) (err error) {
		switch rank {
		case 0:
			err = root.meet(expiring{ctx})
		case 1:
			_, err = Join(patient(t), 1, targets, Listener(listeners[1]))
		default:
			testutil.Eventually(t, "rank 1 joins", func() bool { _, ok := root.Info(1); return ok })
			expire(context.DeadlineExceeded)
		}
		return err
	})[:2] {
		blamed(t, err, context.DeadlineExceeded, 2, "had not connected")
	}
}

// A stranger says hello to a port, and returns the answer.
func stranger(t *testing.T, target string, h hello, then func(p *peer)) error {
	c, _, err := newComm(configure(nil), 0, 1, []string{"127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	link, info, err := auto.Dial(patient(t), must(auto.ParseTarget(target, auto.Config{})))
	if err != nil {
		t.Fatal(err)
	}
	p := must(c.newPeer(link, info, 0))
	defer p.close()
	c.mu.Lock()
	if then != nil {
		then(p)
	}
	p.writeNote(note{Hello: &h})
	c.mu.Unlock()
	_, err = p.reply(patient(t))
	return err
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
	old := startJob(t, 2, "ADDRESS")
	targets, j := slices.Clone(old[0].targets), make(job, 2)
	defer j.close()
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
	listeners, root := listen(1, "ADDRESS")
	first, second := make(job, 3), make(job, 3)
	defer first.close()
	defer second.close()
	ctx, cancel := context.WithCancel(patient(t))
	defer cancel()
	if err := errors.Join(together(3, func(rank int) (err error) {
		p := place{rank: rank, size: 3, root: root[0]}
		cfg := configure(nil)
		if rank == 0 {
			cfg.listener = listeners[0]
		}
		first[rank], err = p.join(ctx, cfg)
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

func TestJobsThatShareASecretAndAPortStayApart(t *testing.T) {
	listeners, root := listen(1, "ADDRESS")
	start := func(rank, step string, opts ...Option) (*Comm, error) {
		env := map[string]string{"PMI_RANK": rank, "PMI_SIZE": "2", "PMI_JOBID": step, "VERBATIM_ROOT": root[0]}
		return must(readEnv(func(name string) string { return env[name] })).join(patient(t), configure(append(opts, Secret("shared"))))
	}
	j := make(job, 2)
	defer j.close()
	if err := errors.Join(together(2, func(rank int) (err error) {
		if rank == 0 {
			j[0], err = start("0", "7.0", Listener(listeners[0]))
			return err
		}
		j[1], err = start("1", "7.1")
		if err == nil || !strings.Contains(err.Error(), errStranger.Error()) {
			return errors.Join(errors.New("a rank of another job was not refused"), err)
		}
		j[1], err = start("1", "7.0")
		return err
	})...); err != nil {
		t.Fatal(err)
	}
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

func TestLaunchersVariables(t *testing.T) {
	for variables, want := range map[string]any{
		"RANK=2 WORLD_SIZE=8 MASTER_ADDR=n1 MASTER_PORT=99 SLURM_PROCID=0 SLURM_NTASKS=2":               place{rank: 2, size: 8, root: "n1:99"},
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=::1 MASTER_PORT=9 TORCHELASTIC_USE_AGENT_STORE=True":           place{rank: 0, size: 2, root: "[::1]:20009"},
		"OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4 MASTER_PORT=29500":  place{rank: 3, size: 4, root: "127.0.0.1:29500"},
		"PMI_RANK=1 PMI_SIZE=2 VERBATIM_ROOT=rc://n1:7 MASTER_ADDR=n2":                                  place{rank: 1, size: 2, root: "rc://n1:7"},
		"SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2 MASTER_ADDR=n1":                           place{rank: 1, size: 2, root: "n1:29500"},
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=n1 MASTER_PORT=29500 TORCHELASTIC_USE_AGENT_STORE=True":        place{rank: 0, size: 2, root: "n1:21000"},
		"PMI_RANK=1 PMI_SIZE=2 SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_TASKS_PER_NODE=2 MASTER_PORT=9": place{rank: 1, size: 2, root: "127.0.0.1:9"},
		"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=1 SLURM_STEP_TASKS_PER_NODE=2":                           "set MASTER_ADDR",
		"RANK=0 WORLD_SIZE=1 MASTER_ADDR=n1":                                                            place{size: 1, root: "127.0.0.1:0"},
		"OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2":                    "set MASTER_ADDR",
		"RANK=one WORLD_SIZE=2": "RANK must be a number",
		"RANK=1":                "start it with mpirun",
	} {
		env := map[string]string{}
		for variable := range strings.FieldsSeq(variables) {
			name, value, _ := strings.Cut(variable, "=")
			env[name] = value
		}
		got, err := readEnv(func(name string) string { return env[name] })
		got.job = ""
		if word, fails := want.(string); fails && (err == nil || !strings.Contains(err.Error(), word)) || !fails && (err != nil || got != want) {
			t.Errorf("%s gives %+v and %v, not %v", variables, got, err, want)
		}
	}
}
