package driver

import (
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Port is one link's part of an engine. It is used under the driver's lock, and its
// methods are as on [transports.Poller].
type Port interface {
	// Attach replaces the port's endpoint. It has none at first.
	Attach(transports.Endpoint)
	Wake()
	Sizes() (record, chunk int)
	Stats() transports.Stats
	Detach(chunk uint64, unread bool)
	Divert(chunk uint64)
	Alloc(n int) *mem.Buffer
	// Fail ends the port, which calls its link's Closed now or within a second.
	Fail(cause error)
}

// Zeros is what a port sends in place of a chunk that will not be read. It is never written
// to, and so takes no memory.
var Zeros [MaxChunk]byte

// MaxChunk is the size of the largest chunk of any port.
const MaxChunk = 256 << 10

// A Link implements [transports.Poller] over a Port.
type Link struct {
	driver  *Driver
	port    Port
	info    transports.Info
	serving bool
	release func()
	// woken says that it is in the driver's list.
	woken atomic.Bool

	ended, finished chan struct{}
	// The driver's mu guards these. cause is set before ended is closed.
	endpoint transports.Endpoint
	cause    error
	// last has the counts at the end, since the driver may stop then.
	last atomic.Pointer[transports.Stats]
}

// NewLink is to be called under the driver's lock. Calls can arrive unasked on a link that
// is serving. release is called when the link has ended, and may block.
func (d *Driver) NewLink(port Port, serving bool, release func()) *Link {
	if serving {
		d.serving.Add(1)
	}
	return &Link{driver: d, port: port, serving: serving, release: release, ended: make(chan struct{}), finished: make(chan struct{})}
}

// Start implements [transports.Link].
func (l *Link) Start(e transports.Endpoint) { l.StartWith(e, func() error { return nil }) }

// StartWith is Start, with a call of first before e hears from the port. Its error ends the link.
func (l *Link) StartWith(e transports.Endpoint, first func() error) {
	started := false
	l.Do(func() {
		started = true
		l.Attach(e, first)
	})
	if !started {
		e.Closed(l.cause)
	}
}

// Attach is StartWith under the driver's lock, for a link that has not ended.
func (l *Link) Attach(e transports.Endpoint, first func() error) {
	l.endpoint = e
	l.port.Attach(e)
	l.port.Wake()
	if err := first(); err != nil {
		l.port.Fail(err)
	}
}

// Wake implements [transports.Link].
func (l *Link) Wake() {
	if l.driver.wake(l) {
		l.driver.handOff()
	}
}

// Flush implements [transports.Poller].
func (l *Link) Flush() { l.driver.flush(l) }

// Defer implements [transports.Poller].
func (l *Link) Defer() { l.driver.wakeLater(l) }

// Wait implements [transports.Poller].
func (l *Link) Wait(ready chan struct{}, cancel <-chan struct{}, flush bool) bool {
	return l.driver.wait(l, ready, cancel, flush)
}

// Signal implements [transports.Poller].
func (l *Link) Signal(ready chan struct{}) { l.driver.emit(event{ready: ready}) }

// Served says that the endpoint has served a request with no job, so that more can be expected.
// It is to be called in the link.
func (l *Link) Served() { l.driver.served = true }

// Run implements [transports.Poller].
func (l *Link) Run(job transports.Job) { l.driver.emit(event{job: job}) }

// Do implements [transports.Poller].
func (l *Link) Do(f func()) {
	l.driver.Do(func() {
		if l.cause == nil {
			f()
		}
	})
}

// Detach implements [transports.Poller].
func (l *Link) Detach(chunk uint64, unread bool) { l.port.Detach(chunk, unread) }

// Divert implements [transports.Poller].
func (l *Link) Divert(chunk uint64) { l.port.Divert(chunk) }

// Alloc implements [transports.Poller].
func (l *Link) Alloc(n int) *mem.Buffer { return l.port.Alloc(n) }

// PolledBy is the same for links that are polled together.
func (l *Link) PolledBy() any { return l.driver }

// Sizes implements [transports.Link].
func (l *Link) Sizes() (record, chunk int) { return l.port.Sizes() }

// SetInfo is to be called before the link is shared.
func (l *Link) SetInfo(info transports.Info) { l.info = info }

// Info implements [transports.Link].
func (l *Link) Info() transports.Info { return l.info }

// Stats implements [transports.Link].
func (l *Link) Stats() (stats transports.Stats) {
	l.driver.Inspect(func() { stats = l.port.Stats() })
	if last := l.last.Load(); last != nil {
		return *last
	}
	return stats
}

// Close implements [transports.Link].
func (l *Link) Close() error {
	l.Fail(transports.ErrClosed)
	<-l.finished
	return nil
}

// Fail ends the link, unless it has ended.
func (l *Link) Fail(cause error) { l.Do(func() { l.port.Fail(cause) }) }

// Closed is for the port to call, once, when it has stopped using its endpoint's memory.
func (l *Link) Closed(cause error) {
	l.cause = cause
	close(l.ended)
	if l.endpoint != nil {
		l.endpoint.Closed(cause)
	}
	// The driver must outlast the events that are queued.
	l.driver.emit(event{job: (*finisher)(l)})
}

// Ended is closed when the link has ended.
func (l *Link) Ended() <-chan struct{} { return l.ended }

// Cause says why, after Ended is closed.
func (l *Link) Cause() error { return l.cause }

// A finisher is the last job of a link.
type finisher Link

func (*finisher) Habit() *transports.Habit { return nil }

func (f *finisher) Run() {
	if f.serving {
		f.driver.serving.Add(-1)
	}
	f.last.Store(new((*Link)(f).Stats()))
	f.release()
	close(f.finished)
}
