package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// telemetryLife is how long a record can be compared with the next, before the
// switches' counters might have wrapped.
const telemetryLife = 4 * time.Millisecond

// telemetry turns the records that acknowledgements return into differences.
type telemetry struct {
	reader  cc.TelemetryReader
	last    [roce.MaxHops]roce.Hop
	lastAt  [roce.MaxHops]cc.Time
	records [roce.MaxHops]roce.Hop
	hops    [roce.MaxHops]cc.Hop
}

// Telemetry takes the field that an acknowledgement returns, before Acknowledge.
func (s *Sender) Telemetry(now cc.Time, field []byte) {
	t := s.telemetry
	if t == nil {
		return
	}
	hops := t.hops[:0]
	for i, record := range roce.AppendHops(t.records[:0], field) {
		last := &t.last[i]
		if last.Rate > 0 && record.Rate > 0 && record.Port == last.Port && now.Sub(t.lastAt[i]) < telemetryLife {
			sent, elapsed := record.Since(*last)
			if elapsed <= 0 {
				continue // repeated, or overtaken
			}
			hops = append(hops, cc.Hop{
				Rate: cc.Rate(record.Rate), Elapsed: elapsed, Sent: cc.Bytes(sent), Queue: cc.Bytes(min(record.Queue, last.Queue)),
			})
		}
		*last, t.lastAt[i] = record, now
	}
	if len(hops) > 0 {
		t.reader.OnTelemetry(hops)
	}
}
