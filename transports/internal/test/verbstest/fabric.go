package verbstest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// maxMisuses bounds the record, since a fault in a polling loop repeats.
const maxMisuses = 32

// A Fabric connects fake devices. Its methods may be called from any goroutine.
type Fabric struct {
	seed uint64

	mu      sync.Mutex // guards the rest, and all that is made from the fabric
	random  *rand.Rand
	devices []*FakeDevice
	lastGID netip.Addr
	lastKey uint32 // local keys and queue pair numbers are never used twice
	lastQP  verbs.QPN
	misuses []error
}

// NewFabric returns a fabric whose delays, reordering and losses follow seed.
func NewFabric(seed uint64) *Fabric {
	return &Fabric{
		seed:    seed,
		random:  rand.New(rand.NewPCG(seed, 0)),
		lastGID: netip.AddrFrom4([4]byte{198, 18, 0, 0}), // reserved for tests by RFC 2544
		lastQP:  0xe70010,                                // with bits in its top byte
	}
}

// Misuses returns the first breaches of the verbs contract on any device.
// Faults of the path, injected failures and full queues are not among them.
func (f *Fabric) Misuses() []error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.misuses)
}

// Check fails the test for each misuse, and for each device that is still open.
func (f *Fabric) Check(t testing.TB) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, err := range f.misuses {
		t.Errorf("fabric seed %d: %v", f.seed, err)
	}
	for _, d := range f.devices {
		if !d.closed {
			t.Errorf("fabric seed %d: %s is still open, with %+v", f.seed, d.info.Name, d.objects())
		}
	}
}

// reach returns the queue pair that a packet from d arrives at, if any.
func (d *FakeDevice) reach(to verbs.Address, num verbs.QPN) *fakeQP {
	if d.dark {
		return nil
	}
	for _, peer := range d.fabric.devices {
		if peer.info.Address != to || peer.dark || peer.info.InfiniBand != d.info.InfiniBand {
			continue
		}
		for _, qp := range peer.qps {
			if qp.num == num && !qp.failed {
				return qp
			}
		}
	}
	return nil
}

// misuse records a breach of the contract and returns it.
func (d *FakeDevice) misuse(format string, args ...any) error {
	err := fmt.Errorf("%s: %w", d.info.Name, fmt.Errorf(format, args...))
	if f := d.fabric; len(f.misuses) < maxMisuses {
		f.misuses = append(f.misuses, err)
	}
	return err
}
