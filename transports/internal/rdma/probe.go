package rdma

import (
	"bytes"
	"errors"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// ProbeSize makes a probe a batch of full packets at any MTU.
	ProbeSize = 12 << 10
	// maxEarly bounds the records that a peer may send before this end has started.
	maxEarly = 16
)

var errEarly = errors.New("the peer broke the protocol: it sent too much during set-up")

// A probe is a link's endpoint during set-up. The dialling end sends ProbeSize bytes of
// records, and the other answers in kind. It is used under the driver's lock.
type probe struct {
	port      driver.Port
	accepting bool
	// answered is closed when the peer's probe has arrived.
	answered        chan struct{}
	unsent, missing int
	// early has the records that followed it.
	early [][]byte
}

func newProbe(port driver.Port, accepting bool) *probe {
	return &probe{port: port, accepting: accepting, answered: make(chan struct{}), missing: ProbeSize}
}

func (p *probe) send() {
	p.unsent = ProbeSize
	p.port.Wake()
}

func (p *probe) Pending() transports.Pending {
	if p.unsent > 0 {
		return transports.Records
	}
	return 0
}

func (p *probe) NextRecord() *mem.Buffer {
	if p.unsent == 0 {
		return nil
	}
	size, _ := p.port.Sizes()
	record := mem.Get(min(size, p.unsent))
	clear(record.Bytes())
	p.unsent -= len(record.Bytes())
	return record
}

func (p *probe) Receive(record []byte) error {
	switch {
	case len(record) < p.missing:
		p.missing -= len(record)
	case p.missing > 0:
		p.missing = 0
		close(p.answered)
		if p.accepting {
			p.send()
		}
	case len(p.early) < maxEarly:
		p.early = append(p.early, bytes.Clone(record))
	default:
		return errEarly
	}
	return nil
}

func (*probe) NextChunk(pieces [][]byte) ([][]byte, bool) { return pieces, false }
func (*probe) ChunkSent()                                 {}
func (*probe) NextLanding() ([]byte, *mem.Buffer)         { return nil, nil }
func (*probe) Landed(int) error                           { return errEarly }
func (*probe) Closed(error)                               {}

// probed is a link whose probe may hold records for the endpoint that replaces it.
type probed struct {
	*driver.Link
	probe *probe
}

func (l probed) Start(e transports.Endpoint) {
	l.StartWith(e, func() error { return l.probe.replay(e) })
}

func (p *probe) replay(e transports.Endpoint) error {
	early := p.early
	p.early = nil
	for _, record := range early {
		if err := e.Receive(record); err != nil {
			return err
		}
	}
	return nil
}
