//go:build !linux

package arenas

import "golang.org/x/sys/unix"

func mapMemory(size int) (memory []byte, _ *File, free func() error, err error) {
	memory, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	return memory, nil, func() error { return unix.Munmap(memory) }, err
}

func nodeOf([]byte) int { return NoNode }
