package arenas

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Seals keep a file's size, so that a process which maps it cannot be made to fault.
const Seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

func mapMemory(size int) (memory []byte, _ *File, free func() error, err error) {
	fd, err := unix.MemfdCreate("verbatim-arena", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, nil, os.NewSyscallError("memfd_create", err)
	}
	var stat unix.Stat_t
	err = errors.Join(unix.Ftruncate(fd, int64(size)), unix.Fstat(fd, &stat))
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, Seals)
	}
	if err == nil {
		memory, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, nil, nil, errors.Join(err, unix.Close(fd))
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // the system may have none for shared memory
	return memory, &File{Descriptor: fd, Inode: stat.Ino}, func() error {
		_ = unix.Madvise(memory, unix.MADV_REMOVE) // or a peer's mapping would keep the pages
		return errors.Join(unix.Munmap(memory), unix.Close(fd))
	}, nil
}

func nodeOf(memory []byte) int {
	const nodeOfAddress = 1 | 2 // MPOL_F_NODE | MPOL_F_ADDR
	var node int32
	_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0, uintptr(unsafe.Pointer(&memory[0])), nodeOfAddress, 0)
	if errno != 0 {
		return NoNode
	}
	return int(node)
}
