// Package allreduce measures package collective between processes, and Open MPI on the same work.
package allreduce

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/rpc/collective"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// ChildFlag marks a rank that Run started.
const ChildFlag = "child"

const (
	maxRanks = 256
	// maxBytes bounds the vectors of all ranks together.
	maxBytes = 8 << 30
	// setUpLimit is what a run may take beyond its duration.
	setUpLimit = 2 * time.Minute
)

// A Config describes a measurement.
type Config struct {
	Ranks, Size                   int
	Algorithm                     collective.Algorithm
	Transport, Device, Controller string
	Duration                      time.Duration
	CPUProfile                    string
}

func (c *Config) check() error {
	c.Transport = spelling.Name(c.Transport, "shm", "rc", "ud", "tcp", auto.Scheme)
	switch {
	case c.Ranks < 1 || c.Ranks > maxRanks:
		return fmt.Errorf("--ranks must be from 1 to %d, not %d", maxRanks, c.Ranks)
	case c.Size < 0 || c.Size > maxBytes/c.Ranks:
		return fmt.Errorf("with %d ranks, --size must be from 0 to %d bytes", c.Ranks, maxBytes/c.Ranks)
	case c.Size%4 != 0:
		return fmt.Errorf("--size must be a multiple of 4, the size of a float32, not %d", c.Size)
	case c.Duration <= 0:
		return errors.New("--duration must be positive")
	}
	_, err := auto.ParseTarget(c.target("127.0.0.1:1"), auto.Config{})
	return err
}

func (c *Config) target(address string) string {
	options := url.Values{}
	for name, value := range map[string]string{"device": c.Device, "cc": c.Controller} {
		if value != "" {
			options.Set(name, value)
		}
	}
	return c.Transport + "://" + address + "?" + options.Encode()
}

// Run measures Verbatim.
func Run(ctx context.Context, cfg Config) (Result, error) {
	if err := cfg.check(); err != nil {
		return Result{}, err
	}
	shared := rankConfig{Config: cfg}
	if cfg.Algorithm == collective.InNetwork {
		s, err := mcast.ListenSwitch("127.0.0.1:0", mcast.SwitchConfig{})
		if err != nil {
			return Result{}, err
		}
		defer s.Close()
		shared.Switch = s.Addr().String()
	}
	var sockets []*os.File
	for range cfg.Ranks {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return Result{}, err
		}
		socket, err := l.File()
		if err = errors.Join(err, l.Close()); err != nil {
			return Result{}, err
		}
		defer socket.Close()
		sockets, shared.Targets = append(sockets, socket), append(shared.Targets, cfg.target(l.Addr().String()))
	}

	ctx, stop := context.WithTimeoutCause(ctx, 2*cfg.Duration+setUpLimit, errors.New("the ranks took too long"))
	defer stop()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	results := make([]Result, cfg.Ranks)
	var ranks sync.WaitGroup
	for rank, socket := range sockets {
		own := shared
		own.Rank = rank
		ranks.Go(func() {
			bind(rank, cfg.Ranks)
			if err := startRank(ctx, own, socket, &results[rank]); err != nil {
				fail(err)
			}
		})
	}
	ranks.Wait()
	return results[0], context.Cause(ctx)
}

// startRank runs this program again, and waits for it.
func startRank(ctx context.Context, cfg rankConfig, listener *os.File, result *Result) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	text, err := json.Marshal(cfg)
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self, "bench", "allreduce", "--"+ChildFlag)
	cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = bytes.NewReader(text), &stderr, []*os.File{listener}
	out, err := cmd.Output()
	if err != nil {
		return errors.New(cmp.Or(string(bytes.TrimSpace(bytes.TrimPrefix(stderr.Bytes(), []byte("verbatim:")))), err.Error()))
	}
	return json.Unmarshal(out, result)
}
