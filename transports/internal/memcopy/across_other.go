//go:build !amd64

package memcopy

const canStream = false

func streamLines(_, _ *byte, _ int) { panic("memcopy: this processor cannot stream") }
