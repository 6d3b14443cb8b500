// Package registry holds plug-ins by name.
package registry

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// A Registry maps names to plug-ins of one kind. It is safe for concurrent use.
type Registry[T any] struct {
	// Kind names the plug-ins in errors, such as "congestion controller".
	Kind string

	mu      sync.RWMutex
	entries map[string]T
}

// Add panics if the name is empty or taken: both are mistakes in the program.
func (r *Registry[T]) Add(name string, v T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, taken := r.entries[name]; taken || name == "" {
		panic(fmt.Sprintf("cannot register a %s as %q: the name is empty or taken", r.Kind, name))
	}
	if r.entries == nil {
		r.entries = make(map[string]T)
	}
	r.entries[name] = v
}

// Lookup fails with an error that lists the known names.
func (r *Registry[T]) Lookup(name string) (T, error) {
	r.mu.RLock()
	v, ok := r.entries[name]
	r.mu.RUnlock()
	if !ok {
		return v, fmt.Errorf("unknown %s %q; choose from %s", r.Kind, name, strings.Join(r.Names(), ", "))
	}
	return v, nil
}

// Names are sorted.
func (r *Registry[T]) Names() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.entries))
}
