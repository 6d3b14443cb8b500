//go:build !linux

package ibverbs

// MemlockLimit reports no limit, since nothing is registered on this system.
func MemlockLimit() (bytes int64, unlimited bool) { return 0, true }
