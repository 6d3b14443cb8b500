// Package wal holds the generated messages, clients and server of the replicated log.
package wal

//go:generate go tool verbatim-gen wal.fbs
