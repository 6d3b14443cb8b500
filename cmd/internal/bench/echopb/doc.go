// Package echopb holds the benchmark's message in protobuf.
package echopb

//go:generate go run ../protoc.go echo
