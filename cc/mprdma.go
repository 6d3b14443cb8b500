package cc

import "time"

func init() { Register(Algorithm{Name: "mprdma", Needs: SignalECN, New: newMPRDMA}) }

const (
	// An acknowledgement releases up to so many packets on its own path.
	releases = 2
	// One round in probeEvery tries a new path.
	probeEvery = 100
	// The lag that is allowed by default: so many packets, or so many first windows.
	minLag, lagWindows packets = 32, 1
)

// mprdma has one window and no state for any path. Each acknowledgement clocks packets out on the path
// that it came by, unless it lags too far behind the newest. So slow and marked paths lose their packets.
type mprdma struct {
	window
	spread
	maxLag packets // or derived

	// delivered are the packets of the acknowledgement that is about to be reported.
	delivered [64]delivery
	count     int
	// released is a stack of the paths of acknowledged packets. again is how many more may follow the last.
	released [256]uint8
	top      int
	current  uint8
	again    int
	rounds   int
}

type delivery struct {
	path uint8
	rtt  time.Duration
}

func newMPRDMA(path Path, params Params) (Controller, error) {
	m := &mprdma{window: newWindow(path), spread: spread{paths: derived}, maxLag: derived}
	if err := m.configure("mprdma", params, m.param(maxPaths), sizeParam("max_lag", &m.maxLag, path.MTU)); err != nil {
		return nil, err
	}
	m.maxLag = orDerived(m.maxLag, max(minLag, lagWindows*m.size))
	return m, nil
}

func (m *mprdma) Steer() uint8 {
	switch {
	case m.rounds >= probeEvery:
		m.rounds = 0
	case m.top > 0:
		m.top--
		m.current, m.again = m.released[m.top], releases-1
		return m.current
	case m.again > 0:
		m.again--
		return m.current
	}
	return m.next()
}

func (m *mprdma) OnDelivery(path uint8, rtt time.Duration) {
	if m.count < len(m.delivered) {
		m.delivered[m.count] = delivery{path, rtt}
		m.count++
	}
}

func (m *mprdma) OnAck(a Ack) {
	if m.measure(&a) {
		m.rounds++
	}
	marked := packetsIn(a.Marked, m.path.mtu)
	change := -marked / 2
	if a.Limited && m.size < 2*max(m.path.peakFlight(), 1) {
		change += (packetsIn(a.Bytes, m.path.mtu) - marked) / max(m.size, 1)
	}
	// A window leaves in each round trip, which turns a lag in packets into one in time.
	allowed := time.Duration(float64(m.path.smoothed) * float64(min(m.maxLag/m.size, 1e3)))
	for _, d := range m.delivered[:m.count] {
		if a.SentAt.Sub(a.Now.Add(-d.rtt)) > allowed {
			change--
		} else {
			m.top = min(m.top+1, len(m.released))
			m.released[m.top-1] = d.path
		}
	}
	m.count = 0
	// Only loss goes below one packet.
	m.resize(max(m.size+change, min(m.size, 1)))
}

func (m *mprdma) OnCongestion(s Signal) {
	m.onLoss(&s)
	if s.Kind == Timeout {
		m.top, m.again = 0, 0
	}
}

func (m *mprdma) Limit(Time) (Bytes, Rate) { return m.limit() }
