//go:build !portable

package poll

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Waiter parks one goroutine until a descriptor is ready or a timer fires.
// Wait may run beside the other methods; those must not run beside each other.
//
// It is a private epoll, and only that is in the netpoller. Its timer is a
// timerfd, which is late by microseconds where Go's are by a millisecond.
type Waiter struct {
	file         *os.File
	raw          syscall.RawConn
	epoll, timer int
	added        []int

	events [8]unix.EpollEvent
	ready  int
	check  func(uintptr) bool
}

// NewWaiter returns a waiter that is not armed.
func NewWaiter() (*Waiter, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	w := &Waiter{epoll: epoll}
	if w.timer, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC); err != nil {
		return nil, errors.Join(os.NewSyscallError("timerfd_create", err), unix.Close(epoll))
	}
	// Edge-triggered, the timer need not be read.
	err = errors.Join(unix.SetNonblock(epoll, true), control(epoll, unix.EPOLL_CTL_ADD, w.timer, unix.EPOLLIN|unix.EPOLLET))
	w.file = os.NewFile(uintptr(epoll), "epoll")
	if err == nil {
		w.raw, err = w.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	w.check = func(fd uintptr) bool {
		// Not a raw call: this one wakes sysmon, which preempts busy handlers.
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			w.ready, err = unix.EpollWait(int(fd), w.events[:], 0)
		}
		return w.ready > 0
	}
	return w, nil
}

// Arm makes Wait return once for each of the interests that is or becomes ready.
func (w *Waiter) Arm(interests []Interest) error {
	for _, interest := range interests {
		op := unix.EPOLL_CTL_MOD
		if !slices.Contains(w.added, interest.FD) {
			op = unix.EPOLL_CTL_ADD
		}
		if err := control(w.epoll, op, interest.FD, interest.events()|unix.EPOLLONESHOT); err != nil {
			return err
		}
		if op == unix.EPOLL_CTL_ADD {
			w.added = append(w.added, interest.FD)
		}
	}
	return nil
}

// Disarm undoes Arm, also after Wait has returned for it. Until then the kernel takes
// a lock for each packet that a descriptor sends or receives.
func (w *Waiter) Disarm() {
	for _, fd := range w.added {
		_ = control(w.epoll, unix.EPOLL_CTL_DEL, fd, 0) // at worst, Wait returns for nothing
	}
	w.added = w.added[:0]
}

// SetTimer makes Wait return after d, in place of any earlier setting.
func (w *Waiter) SetTimer(d time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(d, 1)))}
	_ = unix.TimerfdSettime(w.timer, 0, &spec, nil) // it fails only on bad arguments
}

// StopTimer undoes SetTimer.
func (w *Waiter) StopTimer() { _ = unix.TimerfdSettime(w.timer, 0, new(unix.ItimerSpec), nil) }

// Wait reports whether a descriptor was ready, and false for ok after Close.
func (w *Waiter) Wait() (descriptor, ok bool) {
	if w.raw.Read(w.check) != nil {
		return false, false
	}
	return w.ready > 1 || int(w.events[0].Fd) != w.timer, true
}

// Close ends Wait.
func (w *Waiter) Close() error { return errors.Join(w.file.Close(), unix.Close(w.timer)) }

// A Set finds the ready ones among many descriptors, without blocking.
type Set struct {
	self   [1]Interest
	events [64]unix.EpollEvent
}

// NewSet returns an empty set.
func NewSet() (*Set, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &Set{self: [1]Interest{{FD: epoll}}}, os.NewSyscallError("epoll_create1", err)
}

// Add adds a descriptor, to be watched for reading.
func (s *Set) Add(fd int) error { return control(s.self[0].FD, unix.EPOLL_CTL_ADD, fd, unix.EPOLLIN) }

// Change changes what a descriptor is watched for.
func (s *Set) Change(i Interest) error {
	return control(s.self[0].FD, unix.EPOLL_CTL_MOD, i.FD, i.events())
}

// Remove removes a descriptor.
func (s *Set) Remove(fd int) error { return control(s.self[0].FD, unix.EPOLL_CTL_DEL, fd, 0) }

// Ready appends some or all of the ready descriptors to fds.
func (s *Set) Ready(fds []int) []int {
	n, _ := unix.EpollWait(s.self[0].FD, s.events[:], 0) // if interrupted, the next call has them
	for _, event := range s.events[:max(n, 0)] {
		fds = append(fds, int(event.Fd))
	}
	return fds
}

// Interests are what to arm a Waiter with.
func (s *Set) Interests() []Interest { return s.self[:] }

// Close frees the set, and not its descriptors.
func (s *Set) Close() error { return unix.Close(s.self[0].FD) }

func (i Interest) events() uint32 {
	if i.Write {
		return unix.EPOLLIN | unix.EPOLLOUT
	}
	return unix.EPOLLIN
}

func control(epoll, op, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(epoll, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}
