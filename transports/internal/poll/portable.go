//go:build !linux || portable

package poll

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Waiter parks one goroutine until a descriptor is ready or a timer fires.
// Wait may run beside the other methods; those must not run beside each other.
//
// It blocks a thread in poll, and interrupts that through a pipe.
type Waiter struct {
	reader, writer *os.File
	pipe           int

	mu       sync.Mutex
	armed    []Interest
	deadline time.Time
	closed   bool
	// poked says that the pipe holds a byte.
	poked bool
	// polling is held during poll, which keeps its descriptors' files open.
	polling sync.Mutex
}

// NewWaiter returns a waiter that is not armed.
func NewWaiter() (*Waiter, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	return &Waiter{reader: reader, writer: writer, pipe: int(reader.Fd())}, nil
}

// Arm makes Wait return once when one of the interests is or becomes ready.
func (w *Waiter) Arm(interests []Interest) error {
	return w.update(func() { w.armed = append(w.armed[:0], interests...) })
}

// Disarm undoes Arm.
func (w *Waiter) Disarm() { _ = w.Arm(nil) }

// SetTimer makes Wait return after d, in place of any earlier setting.
func (w *Waiter) SetTimer(d time.Duration) {
	_ = w.update(func() { w.deadline = time.Now().Add(d) })
}

// StopTimer undoes SetTimer.
func (w *Waiter) StopTimer() { _ = w.update(func() { w.deadline = time.Time{} }) }

// Close ends Wait, which closes the pipe's other end. A socket that is closed
// afterwards frees its port at once.
func (w *Waiter) Close() error {
	err := errors.Join(w.update(func() { w.closed = true }), w.writer.Close())
	w.polling.Lock()
	defer w.polling.Unlock()
	return err
}

func (w *Waiter) update(change func()) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	if !w.poked {
		w.poked = true
		_, err = w.writer.Write([]byte{0})
	}
	return err
}

// Wait reports whether a descriptor was ready, and false for ok after Close.
func (w *Waiter) Wait() (descriptor, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.closed {
		if w.poked {
			w.poked = false
			_, _ = w.reader.Read(make([]byte, 1))
		}
		timeout := -1
		if !w.deadline.IsZero() {
			left := time.Until(w.deadline)
			if left <= 0 {
				w.deadline = time.Time{}
				return false, true
			}
			timeout = int(left/time.Millisecond) + 1
		}
		fds := append(pollFDs(w.armed), unix.PollFd{Fd: int32(w.pipe), Events: unix.POLLIN})
		w.polling.Lock()
		w.mu.Unlock()
		n, _ := unix.Poll(fds, timeout)
		w.polling.Unlock()
		w.mu.Lock()
		if n > 0 && !w.poked {
			w.armed = w.armed[:0]
			return true, true
		}
	}
	_ = w.reader.Close()
	return false, false
}

// A Set finds the ready ones among many descriptors, without blocking.
type Set struct {
	interests []Interest
	// A waiter has only a copy of the interests. The pipe holds a byte while that
	// is out of date, which wakes it to be armed again.
	reader, writer *os.File
	pipe           int
	changed        bool
}

// NewSet returns an empty set.
func NewSet() (*Set, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	return &Set{reader: reader, writer: writer, pipe: int(reader.Fd())}, nil
}

// Add adds a descriptor, to be watched for reading.
func (s *Set) Add(fd int) error { return s.Change(Interest{FD: fd}) }

// Change changes what a descriptor is watched for.
func (s *Set) Change(i Interest) error {
	err := s.Remove(i.FD)
	s.interests = append(s.interests, i)
	return err
}

// Remove removes a descriptor.
func (s *Set) Remove(fd int) (err error) {
	s.interests = slices.DeleteFunc(s.interests, func(i Interest) bool { return i.FD == fd })
	if !s.changed {
		_, err = s.writer.Write([]byte{0})
		s.changed = err == nil
	}
	return err
}

// Ready appends the ready descriptors to fds.
func (s *Set) Ready(fds []int) []int {
	polled := pollFDs(s.interests)
	_, _ = unix.Poll(polled, 0) // if interrupted, the next call has them
	for _, p := range polled {
		if p.Revents != 0 {
			fds = append(fds, int(p.Fd))
		}
	}
	return fds
}

// Interests are what to arm a Waiter with.
func (s *Set) Interests() []Interest {
	if s.changed {
		s.changed = false
		_, _ = s.reader.Read(make([]byte, 1))
	}
	return append(slices.Clone(s.interests), Interest{FD: s.pipe})
}

// Close frees the set, and not its descriptors.
func (s *Set) Close() error { return errors.Join(s.reader.Close(), s.writer.Close()) }

func pollFDs(interests []Interest) []unix.PollFd {
	fds := make([]unix.PollFd, len(interests), len(interests)+1)
	for i, interest := range interests {
		fds[i] = unix.PollFd{Fd: int32(interest.FD), Events: unix.POLLIN}
		if interest.Write {
			fds[i].Events |= unix.POLLOUT
		}
	}
	return fds
}
