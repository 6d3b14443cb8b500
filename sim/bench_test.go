package sim

import (
	"runtime"
	"testing"
)

// BenchmarkHops includes building the fabric, and connecting for each message.
func BenchmarkHops(b *testing.B) {
	for _, bench := range []struct {
		name, scenario string
		change         func(*Config)
	}{
		{"incast", "incast", func(c *Config) { c.Duration /= 4 }},
		{"54hosts", "workload", func(*Config) {}},
		{"1024hosts", "workload", func(c *Config) { c.Hosts = 1024 }},
		{"1024hosts-dcqcn", "workload", func(c *Config) { c.Hosts, c.Rate, c.Load, c.Controller = 1024, 100*Gbps, 0.5, "dcqcn" }},
		{"1024hosts-calls", "workload", func(c *Config) { c.Hosts, c.Workload = 1024, builtIn[1] }},
	} {
		b.Run(bench.name, func(b *testing.B) {
			var hops uint64
			for b.Loop() {
				hops += run(b, bench.scenario, bench.change).Hops
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(hops)/b.Elapsed().Seconds(), "hops/s")
			b.ReportMetric(float64(memory.Sys)/1e6, "process-MB")
		})
	}
}
