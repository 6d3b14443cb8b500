//go:build !linux

package otelrpc

func readPorts() []portCounter { return nil }
