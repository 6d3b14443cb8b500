//go:build !amd64

package crc

var canFold = false

func fold(*[block]byte, []byte) { panic("crc: this processor cannot fold") }
