//go:build race

package heap

// Poisons says whether released memory is overwritten, so that a use after
// release fails in tests. It is set under the race detector.
const Poisons = true
