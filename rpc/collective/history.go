package collective

import (
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/schedule"
)

// A Record is one rank's part in one operation.
type Record struct {
	// Number counts the calls on a Comm from 1, and so is the same at every rank.
	Number uint64
	// Operation is allreduce, reduce-scatter, allgather, broadcast, all-to-all or barrier.
	Operation string
	// Algorithm is what an allreduce ran, and Auto for the other operations.
	Algorithm Algorithm
	// Bytes is the size of the vector, and Sent how much of vectors this rank sent, without
	// headers and repeats.
	Bytes, Sent   int64
	Entered, Left time.Time
	Err           error
}

// History returns the latest 1,024 calls that have returned, oldest first.
func (c *Comm) History() []Record {
	h := &c.history
	h.mu.Lock()
	defer h.mu.Unlock()
	var records []Record
	for number := h.calls - min(h.calls, historySize); number < h.calls; number++ {
		records = append(records, h.record(number+1))
	}
	return records
}

const historySize = 1024

// A history is written by the goroutine of the current call.
type history struct {
	// Times count from epoch, since the monotonic clock alone is cheaper to read.
	epoch   time.Time
	mu      sync.Mutex
	calls   uint64
	entries [historySize]entry
	// current is the latest call to have started, while package debug watches.
	current entry
}

type entry struct {
	signature
	entered, left time.Duration
	sent          int64
	err           error
}

func (h *history) now() time.Duration { return time.Since(h.epoch) }

func (h *history) add(e entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls++
	h.entries[h.calls%historySize] = e
}

func (h *history) record(number uint64) Record {
	e := &h.entries[number%historySize]
	r := Record{
		Number: number, Operation: operationNames[e.operation], Bytes: int64(e.length) * int64(e.typ.Size()), Sent: e.sent,
		Entered: h.epoch.Add(e.entered), Left: h.epoch.Add(e.left), Err: e.err,
	}
	if e.operation == schedule.AllReduce {
		r.Algorithm = e.algorithm
	}
	return r
}
