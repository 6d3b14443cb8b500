package main

import "testing"

type groupResult struct {
	Mode             string
	Replicas, Errors int
	Ratio            float64 `json:"sender_bytes_ratio"`
}

func runGroupBench(t *testing.T, args string) (result groupResult) {
	t.Helper()
	runBench(t, "--replicas 3 --size 256KiB "+args, &result)
	return result
}

// A busy machine resends, so the ratios have only lower bounds here.
func TestBenchCountsTheSendersBytes(t *testing.T) {
	for mode, least := range map[string]float64{"switch": 1, "multicast": 1, "fanout": 3} {
		if got := runGroupBench(t, "--mode "+mode); got.Mode != mode || got.Replicas != 3 || got.Errors != 0 || got.Ratio < least {
			t.Errorf("in mode %s it measured %+v", mode, got)
		}
	}
}
