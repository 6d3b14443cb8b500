package tcp

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sockets never block, so these are raw calls: telling the scheduler would cost as much as
// a read that finds nothing. Those for sockets are cheaper than those for any file.

// vectors holds the arguments of a call, so that it does not allocate.
type vectors struct{ iovecs []unix.Iovec }

func (v *vectors) read(fd int, first, second []byte) (int, error) {
	if len(first) > 0 {
		return v.call(unix.SYS_RECVMSG, fd, [][]byte{first, second}, 0)
	}
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(second))), uintptr(len(second)), 0, 0, 0)
	return result(n, errno)
}

func (v *vectors) write(fd int, pieces [][]byte) (int, error) {
	return v.call(unix.SYS_SENDMSG, fd, pieces, unix.MSG_NOSIGNAL)
}

func (v *vectors) call(call uintptr, fd int, pieces [][]byte, flags uintptr) (int, error) {
	v.iovecs = v.iovecs[:0]
	for _, piece := range pieces {
		if len(piece) > 0 {
			iovec := unix.Iovec{Base: &piece[0]}
			iovec.SetLen(len(piece))
			v.iovecs = append(v.iovecs, iovec)
		}
	}
	msg := unix.Msghdr{Iov: unsafe.SliceData(v.iovecs)}
	msg.SetIovlen(len(v.iovecs))
	n, _, errno := syscall.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&msg)), flags)
	clear(v.iovecs)
	return result(n, errno)
}

func result(n uintptr, errno syscall.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
