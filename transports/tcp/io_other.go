//go:build !linux

package tcp

import "golang.org/x/sys/unix"

type vectors struct{}

func (vectors) read(fd int, first, second []byte) (int, error) {
	return unix.Readv(fd, [][]byte{first, second})
}

func (vectors) write(fd int, pieces [][]byte) (int, error) { return unix.Writev(fd, pieces) }
