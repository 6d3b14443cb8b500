package rdma

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/verbatim-rpc/verbatim/transports"
)

// maxKeys bounds the regions of the peer's whose keys are kept.
const maxKeys = 1 << 14

// A keyCache asks the peer for the keys of its regions, and keeps them until they are withdrawn.
type keyCache struct {
	host transports.Host

	mu    sync.Mutex
	known map[uint64]*keys
	// forgotten counts the times that keys were withdrawn.
	forgotten uint64
}

// UseHost implements [transports.Accessor].
func (c *keyCache) UseHost(h transports.Host) bool {
	c.host = h
	return true
}

func (c *keyCache) ask(ctx context.Context, q question, answer any) error {
	text, _ := json.Marshal(q) // it has only numbers
	text, err := c.host.Ask(ctx, text)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

func (c *keyCache) keysOf(ctx context.Context, handle uint64) *keys {
	c.mu.Lock()
	k, forgotten := c.known[handle], c.forgotten
	c.mu.Unlock()
	if k != nil || handle == 0 {
		return k
	}
	k = new(keys)
	if c.ask(ctx, question{Handle: handle}, k) != nil || k.Rights == 0 || k.Size < 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.forgotten != forgotten:
		return nil // they may be stale already
	case c.known[handle] != nil:
		return c.known[handle] // another caller asked too, and Forget marks only these
	case c.known == nil || len(c.known) == maxKeys:
		c.reset()
	}
	c.known[handle] = k
	return k
}

// Forget implements [transports.Accessor].
func (c *keyCache) Forget(handle uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.known[handle]; k != nil {
		k.stale.Store(true)
	}
	delete(c.known, handle)
	c.forgotten++
}

func (c *keyCache) forgetAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reset()
	c.forgotten++
}

func (c *keyCache) reset() {
	for _, k := range c.known {
		k.stale.Store(true)
	}
	c.known = make(map[uint64]*keys)
}
