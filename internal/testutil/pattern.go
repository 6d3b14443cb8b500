package testutil

import (
	"math/rand/v2"
	"sync"
)

var noise struct {
	sync.Mutex
	bytes []byte
}

// Pattern returns size bytes that depend on seed and never repeat themselves.
// They are shared, and must not be changed.
func Pattern(seed, size int) []byte {
	const shifts = 1 << 16
	noise.Lock()
	defer noise.Unlock()
	if len(noise.bytes) < size+shifts {
		// The generator starts anew, so earlier results stay equal to later ones.
		noise.bytes = make([]byte, size+size/8+shifts)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise.bytes) // it never fails
	}
	return noise.bytes[seed*31%shifts:][:size:size]
}
