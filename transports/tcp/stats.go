package tcp

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
)

// freshFor spares each traced call two system calls.
const freshFor = time.Millisecond

// kernelStats are a socket's, as they were last read.
type kernelStats struct {
	stats  transports.Stats
	flow   tcpinfo.Flow
	readAt cc.Time
}

func (l *link) Stats() transports.Stats {
	if now := driver.Now(); !l.failed && now.Sub(l.kernel.readAt) >= freshFor {
		l.kernel.update(now, tcpinfo.FlowOf(l.fd))
	}
	stats := l.kernel.stats
	stats.Progress = l.progress
	return stats
}

func (k *kernelStats) update(now cc.Time, f tcpinfo.Flow) {
	k.stats.RTT, k.stats.MinRTT, k.stats.Window = f.RTT, f.MinRTT, cc.Bytes(f.Window)
	k.stats.Packets += uint64(f.Segments - k.flow.Segments)
	k.stats.Retransmissions += uint64(f.Resent - k.flow.Resent)
	k.stats.Spurious += uint64(f.Spurious - k.flow.Spurious)
	k.flow, k.readAt = f, now
}
