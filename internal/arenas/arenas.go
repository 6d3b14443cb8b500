// Package arenas is the list of the memory that the application has registered. Devices watch
// it, and links look up in it what they are given.
package arenas

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

// NoNode is the Node of memory or of a device whose NUMA node is not known.
const NoNode = -1

// An Arena is one stretch of registered memory.
type Arena struct {
	Memory []byte
	// File is set if the memory is the whole of a sealed memfd.
	File *File
	// Node is the NUMA node of its first page.
	Node int

	close func() error
	// uses is guarded by mu, and is nil once the arena is closing.
	uses map[*Use]struct{}
}

// A File names a descriptor of this process, so that another can open it through /proc.
type File struct {
	Descriptor int
	Inode      uint64
}

// A Watcher keeps something for each arena.
type Watcher interface {
	// Add must not block. What it returns waits until the arena has been taken in.
	Add(*Arena) (wait func() error)
	Remove(*Arena) error
}

var (
	// all is replaced whole, under mu, so that links read it without a lock.
	all      atomic.Pointer[[]*Arena]
	mu       sync.Mutex
	watchers = map[Watcher]struct{}{}
)

func list() []*Arena {
	if p := all.Load(); p != nil {
		return *p
	}
	return nil
}

// Find returns the arena that holds all of data, and where, or nil.
func Find(data []byte) (_ *Arena, offset int) {
	for _, a := range list() {
		if offset, inside := heap.OffsetIn(a.Memory, data); inside {
			return a, offset
		}
	}
	return nil, 0
}

// Register adds memory of the caller's.
func Register(memory []byte) (*Arena, error) {
	if len(memory) == 0 {
		return nil, errors.New("an arena needs some memory")
	}
	return add(&Arena{Memory: memory}, func() error { return nil })
}

// New adds memory that it maps.
func New(size int) (*Arena, error) {
	if size <= 0 {
		return nil, fmt.Errorf("the size of an arena must be positive, not %d", size)
	}
	memory, file, free, err := mapMemory(size)
	if err != nil {
		return nil, fmt.Errorf("map an arena of %d bytes: %w", size, err)
	}
	return add(&Arena{Memory: memory, File: file}, free)
}

func add(a *Arena, free func() error) (*Arena, error) {
	a.Node, a.uses = nodeOf(a.Memory), make(map[*Use]struct{})
	a.close = sync.OnceValue(func() error {
		if err := a.remove(); err != nil {
			return err // a device may still be using the memory
		}
		return free()
	})
	mu.Lock()
	if slices.ContainsFunc(list(), func(other *Arena) bool { return heap.Overlap(a.Memory, other.Memory) }) {
		mu.Unlock()
		return nil, errors.Join(errors.New("the memory overlaps an arena that is registered; close that first"), free())
	}
	all.Store(new(append(slices.Clone(list()), a)))
	var waits []func() error
	for w := range watchers {
		waits = append(waits, w.Add(a))
	}
	mu.Unlock()
	for _, wait := range waits {
		if err := wait(); err != nil {
			return nil, errors.Join(fmt.Errorf("register an arena: %w", err), a.Close())
		}
	}
	return a, nil
}

// Close stops the arena's uses, and removes it.
func (a *Arena) Close() error { return a.close() }

func (a *Arena) remove() (err error) {
	mu.Lock()
	uses := a.uses
	a.uses = nil
	mu.Unlock()
	for use := range uses {
		use.stop()
	}
	mu.Lock()
	all.Store(new(slices.DeleteFunc(slices.Clone(list()), func(other *Arena) bool { return other == a })))
	current := slices.Collect(maps.Keys(watchers))
	mu.Unlock()
	for _, w := range current {
		err = errors.Join(err, w.Remove(a))
	}
	return err
}

// Watch adds every arena to w, now and until Unwatch.
func Watch(w Watcher) {
	mu.Lock()
	defer mu.Unlock()
	watchers[w] = struct{}{}
	for _, a := range list() {
		w.Add(a)
	}
}

// Unwatch adds no more arenas to w.
func Unwatch(w Watcher) {
	mu.Lock()
	defer mu.Unlock()
	delete(watchers, w)
}

// A Use is something that must stop before the arena of its memory, if that has one, is closed.
type Use struct {
	arena *Arena
	stop  func()
	ended bool
}

// NewUse returns a use of memory that has yet to begin.
func NewUse(memory []byte) *Use {
	a, _ := Find(memory)
	return &Use{arena: a}
}

// Begin has stop called when the arena closes, or now if it has, unless End has come first.
func (u *Use) Begin(stop func()) {
	if u.arena == nil {
		return
	}
	mu.Lock()
	closed := u.arena.uses == nil
	if !closed && !u.ended {
		u.stop, u.arena.uses[u] = stop, struct{}{}
	}
	mu.Unlock()
	if closed {
		stop()
	}
}

// End says that it has stopped.
func (u *Use) End() {
	if u.arena != nil {
		mu.Lock()
		defer mu.Unlock()
		u.ended = true
		delete(u.arena.uses, u)
	}
}
