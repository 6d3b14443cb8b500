package main

import "testing"

type groupResult struct {
	Mode             string
	Replicas, Errors int
	Ratio            float64 `json:"sender_bytes_ratio"`
	P50              float64 `json:"p50_us"`
}

func runGroupBench(t *testing.T, args string) (result groupResult) {
	t.Helper()
	runBench(t, "--replicas 3 --size 256KiB "+args, &result)
	return result
}

// A busy machine resends, so the ratios have only lower bounds here.
func TestBenchCountsTheSendersBytes(t *testing.T) {
	for mode, least := range map[string]float64{"switch": 1, "multicast": 1, "chain": 1, "fanout": 3, "plain": 3} {
		if got := runGroupBench(t, "--mode "+mode); got.Mode != mode || got.Replicas != 3 || got.Errors != 0 || got.Ratio < least {
			t.Errorf("in mode %s it measured %+v", mode, got)
		}
	}
}

// One caller has one commit to wait for in each call. A busy machine only makes that longer.
func TestBenchWaitsForCommits(t *testing.T) {
	for _, mode := range []string{"fanout", "plain"} {
		if got := runGroupBench(t, "--commit 20ms --mode "+mode); got.Errors != 0 || got.P50 < 19_000 {
			t.Errorf("in mode %s it measured %+v", mode, got)
		}
	}
}

func TestBenchGoesOnThroughAFault(t *testing.T) {
	for _, fault := range []string{"pause", "kill"} {
		if got := runGroupBench(t, "--mode chain --quorum 2 --fault "+fault); got.Errors != 0 {
			t.Errorf("with a %s it measured %+v", fault, got)
		}
	}
}
