package bench

import "testing"

// FuzzUCXOutput checks that whatever ucx_perftest prints gives a rate or an error.
func FuzzUCXOutput(f *testing.F) {
	f.Add("iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n1000,0.2,0.2,0.2,300,300,5e6,4900000\n")
	f.Fuzz(func(t *testing.T, out string) {
		if r, err := parseUCX(out); err == nil && !(r.messagesPerSecond > 0) {
			t.Errorf("it reports %+v", r)
		}
	})
}
