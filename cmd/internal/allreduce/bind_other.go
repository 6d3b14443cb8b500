//go:build !linux

package allreduce

func bind(int, int) {}
