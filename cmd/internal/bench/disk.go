package bench

import (
	"sync"
	"time"
)

const maxCommit = time.Second

// A disk stands in for a replica's. It commits all its pending writes together, one commit at a time.
type disk struct {
	mu sync.Mutex
	// pending is closed when the writes that wait for the next commit have had it.
	pending chan struct{}
	busy    bool
}

// write returns a channel that is closed once a commit that began later has ended.
func (d *disk) write(commit time.Duration) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pending == nil {
		d.pending = make(chan struct{})
	}
	if !d.busy {
		d.busy = true
		go d.commit(commit)
	}
	return d.pending
}

func (d *disk) commit(duration time.Duration) {
	for {
		d.mu.Lock()
		writes := d.pending
		d.pending, d.busy = nil, writes != nil
		d.mu.Unlock()
		if writes == nil {
			return
		}
		time.Sleep(duration)
		close(writes)
	}
}
