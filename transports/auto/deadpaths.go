package auto

import (
	"fmt"
	"maps"
	"sync"
	"time"
)

// rememberFor is how long a dead path is passed over without a new probe.
const rememberFor = time.Minute

// deadPaths spares each new connection the wait for a probe that just failed.
var deadPaths = pathMemory{entries: make(map[pathKey]deadPath)}

type pathMemory struct {
	mu      sync.Mutex
	entries map[pathKey]deadPath
}

type pathKey struct {
	address string
	way     way
}

type deadPath struct {
	cause error
	at    time.Time
}

func (m *pathMemory) remember(address string, w way, cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, func(_ pathKey, p deadPath) bool { return time.Since(p.at) > rememberFor })
	m.entries[pathKey{address, w}] = deadPath{cause, time.Now()}
}

func (m *pathMemory) recall(address string, w way) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, ok := m.entries[pathKey{address, w}]
	if age := time.Since(p.at); ok && age <= rememberFor {
		return fmt.Errorf("%w (remembered from %v ago)", p.cause, age.Round(time.Second))
	}
	return nil
}
