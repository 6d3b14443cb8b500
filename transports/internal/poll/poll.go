// Package poll waits for descriptors that are kept out of Go's netpoller, so
// that their traffic wakes no thread while a goroutine is spinning on them. It
// uses epoll on Linux, and poll elsewhere or with the build tag "portable".
package poll

// An Interest is a descriptor to wait for: until it is readable or, with Write,
// readable or writable.
type Interest struct {
	FD    int
	Write bool
}
