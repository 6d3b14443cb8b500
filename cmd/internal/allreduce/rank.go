package allreduce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

// maxCount bounds the operations of one run.
const maxCount = 4 << 20

// A rankConfig is what Run tells a rank on its standard input. Its listener is descriptor 3.
type rankConfig struct {
	Config
	Rank    int
	Targets []string
	Switch  string
}

// RunRank is the whole of a process that Run started.
func RunRank(ctx context.Context, in io.Reader, out io.Writer) (err error) {
	var cfg rankConfig
	if err := json.NewDecoder(in).Decode(&cfg); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	c, err := collective.Join(ctx, cfg.Rank, cfg.Targets, cfg.Algorithm, collective.Switch(cfg.Switch), collective.Listener(listener))
	if err != nil {
		return err
	}
	defer c.Close()
	if cfg.CPUProfile != "" && cfg.Rank == 0 {
		file, err := os.Create(cfg.CPUProfile)
		if err != nil {
			return fmt.Errorf("--cpuprofile: %w", err)
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return fmt.Errorf("--cpuprofile: %w", err)
		}
		defer pprof.StopCPUProfile()
	}
	result, err := measure(ctx, c, cfg.Config)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(result)
}

// measure has the same steps as mpi/allreduce.c.
func measure(ctx context.Context, c *collective.Comm, cfg Config) (Result, error) {
	data := make([]float32, cfg.Size/4)
	if err := checkSum(ctx, c, data); err != nil {
		return Result{}, err
	}
	r := Result{Transport: cfg.Transport, Ranks: cfg.Ranks, Size: cfg.Size, Algorithm: c.History()[0].Algorithm.String()}
	if info, ok := c.Info(1); ok {
		r.Connection = info.String()
	}
	clear(data) // any other values would soon be infinite

	// The runs double until one is long enough to say how many operations fill the duration.
	var times []time.Duration
	var before, after runtime.MemStats
	for count, last := 1, false; ; {
		times = make([]time.Duration, count)
		runtime.ReadMemStats(&before)
		start, previous := time.Now(), time.Duration(0)
		for i := range times {
			if err := collective.AllReduce(ctx, c, data, collective.Sum); err != nil {
				return r, err
			}
			now := time.Since(start)
			times[i], previous = now-previous, now
		}
		runtime.ReadMemStats(&after)
		if last {
			break
		}
		took := []time.Duration{previous}
		if err := collective.AllReduce(ctx, c, took, collective.Max); err != nil {
			return r, err
		}
		last = took[0] >= cfg.Duration/8 || count >= maxCount
		if last {
			count = min(int(float64(count)*float64(cfg.Duration)/float64(took[0]))+1, maxCount)
		} else {
			count *= 2
		}
	}
	slices.Sort(times)
	slowest := []float64{
		times[len(times)/2].Seconds() * 1e6, times[len(times)*99/100].Seconds() * 1e6, float64(after.Mallocs-before.Mallocs) / float64(len(times)),
	}
	err := collective.AllReduce(ctx, c, slowest, collective.Max)
	r.Operations, r.AllocsPerOperation = len(times), &slowest[2]
	r.setTimes(slowest[0], slowest[1])
	return r, err
}

func checkSum(ctx context.Context, c *collective.Comm, data []float32) error {
	for i := range data {
		data[i] = float32(i%1000 + c.Rank())
	}
	if err := collective.AllReduce(ctx, c, data, collective.Sum); err != nil {
		return err
	}
	for i, v := range data {
		if v != float32(i%1000*c.Size()+c.Size()*(c.Size()-1)/2) {
			return errors.New("the sum is wrong")
		}
	}
	return nil
}
