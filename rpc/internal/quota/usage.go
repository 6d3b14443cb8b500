package quota

import "github.com/verbatim-rpc/verbatim/internal/snapshot"

var useNames = [uses]string{
	Awaited: "awaited messages", Requests: "requests", Kept: "requests of streams", Streams: "streams",
	Replies: "unsent replies", Credit: "credit", ReadAhead: "reading ahead",
}

// Usage says what the quota holds, and how many wait for it.
func (q *Quota) Usage() snapshot.Memory {
	q.mu.Lock()
	defer q.mu.Unlock()
	m := snapshot.Memory{Limit: q.limit, Uses: make(map[string]int64)}
	for use, held := range q.held {
		m.Used, m.Waiting = m.Used+held, m.Waiting+q.claims[use].Len()
		if held > 0 {
			m.Uses[useNames[use]] = held
		}
	}
	return m
}
