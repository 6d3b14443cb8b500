package transports

import (
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Poller is a Link that is polled by whoever waits, and can let go of memory at any time.
// The built-in links are. Any other works as well, at the cost of a goroutine switch for
// each message and a copy of each chunk.
//
// A poller calls its endpoint from one goroutine at a time. Signal, Run, Detach and Divert
// may be called only within such a call, or within Do.
type Poller interface {
	Link
	// Flush is Wake for a caller that holds no lock, and may send on the link's behalf.
	Flush()
	// Defer is Wake for what can wait until someone calls Wait, or for a millisecond.
	Defer()
	// Wait receives from ready and returns true, unless cancel is closed first. It may poll
	// meanwhile. With flush, it begins with Flush.
	Wait(ready chan struct{}, cancel <-chan struct{}, flush bool) bool
	// Signal soon sends on ready, unless that is full.
	Signal(ready chan struct{})
	// Run soon runs a job.
	Run(Job)

	// Do calls f while the link calls nothing else, unless the link has ended.
	Do(f func())
	// Detach ends the use of a chunk's memory. Chunks are counted from 0. If the peer will
	// not look at it, the link may send zeros in place of a copy.
	Detach(chunk uint64, unread bool)
	// Divert has a chunk land anywhere but in its landing, which has no owner.
	Divert(chunk uint64)
	// Alloc returns a buffer in which chunks land without a copy, if there is one.
	Alloc(n int) *mem.Buffer
}

// A Job is work that a message starts, such as a call's handler. Waking another thread
// costs more than the network does, so a Poller runs a job that is usually quick on the
// polling goroutine, and replaces that goroutine if the job blocks.
type Job interface {
	Run()
	// Habit is shared by jobs of one kind. It is nil if they are expected to block.
	Habit() *Habit
}

// A Habit is a Poller's record of how long the jobs of one kind take.
type Habit struct {
	// Slow counts the latest runs that were slow, and Owed the quick ones that must follow
	// before the next is run on the polling goroutine.
	Slow, Owed atomic.Int32
}
