package core

import (
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

// ReserveFor is how long memory is kept for a reply. A slow handler must not keep out others.
const ReserveFor = 250 * time.Millisecond

// A reservation is room for a reply that a handler has yet to make. Without it, any number of
// handlers could start while the first wait for the garbage collector.
type reservation struct {
	mu    sync.Mutex
	quota *quota.Quota
	size  int
	timer *time.Timer
}

func (r *reservation) take(q *quota.Quota, size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q.Take(quota.Replies, size)
	r.quota, r.size = q, size
	if r.timer == nil {
		r.timer = time.AfterFunc(ReserveFor, r.release)
	} else {
		r.timer.Reset(ReserveFor)
	}
}

func (r *reservation) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.size > 0 {
		r.timer.Stop()
		r.quota.Give(quota.Replies, r.size)
		r.quota, r.size = nil, 0
	}
}
