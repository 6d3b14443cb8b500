package tcp

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sockets never block, so these are raw calls: telling the scheduler would
// cost as much as a read that finds nothing.

func readv(fd int, first, second []byte) (int, error) {
	return vectored(unix.SYS_READV, fd, [][]byte{first, second})
}

func writev(fd int, pieces [][]byte) (int, error) { return vectored(unix.SYS_WRITEV, fd, pieces) }

func vectored(call uintptr, fd int, pieces [][]byte) (int, error) {
	iovecs := make([]unix.Iovec, 0, 8)
	for _, piece := range pieces {
		if len(piece) > 0 {
			iovec := unix.Iovec{Base: &piece[0]}
			iovec.SetLen(len(piece))
			iovecs = append(iovecs, iovec)
		}
	}
	n, _, errno := syscall.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(iovecs))), uintptr(len(iovecs)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
