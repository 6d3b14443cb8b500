//go:build !linux

package tcp

import "golang.org/x/sys/unix"

func readv(fd int, first, second []byte) (int, error) { return unix.Readv(fd, [][]byte{first, second}) }

func writev(fd int, pieces [][]byte) (int, error) { return unix.Writev(fd, pieces) }
