package allreduce

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Compare measures Verbatim and Open MPI in turns, and returns the median round of each. If Open
// MPI is not installed, it tells absent and measures Verbatim alone.
func Compare(ctx context.Context, cfg Config, rounds int, absent func(error)) ([]Result, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if rounds < 1 || rounds > 100 {
		return nil, fmt.Errorf("--rounds must be from 1 to 100, not %d", rounds)
	}
	folder, err := os.MkdirTemp("", "verbatim-allreduce")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	cfg.Duration = max(cfg.Duration/time.Duration(rounds), 1)
	systems := []func() (Result, error){func() (Result, error) { return Run(ctx, cfg) }}
	mpi := openMPI{cfg, filepath.Join(folder, "allreduce")}
	if err := mpi.build(ctx); err != nil {
		absent(err)
	} else {
		best, err := mpi.tune(ctx)
		if err != nil {
			return nil, err
		}
		systems = append(systems, func() (Result, error) { return mpi.run(ctx, best, cfg.Duration) })
	}
	all := make([][]Result, len(systems))
	for range rounds {
		for i, run := range systems {
			r, err := run()
			if err != nil {
				return nil, err
			}
			all[i] = append(all[i], r)
		}
	}
	var medians []Result
	for _, results := range all {
		slices.SortFunc(results, faster)
		medians = append(medians, results[rounds/2])
	}
	return medians, nil
}

func faster(a, b Result) int { return cmp.Compare(a.P50Micros, b.P50Micros) }
