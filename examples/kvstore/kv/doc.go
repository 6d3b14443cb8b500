// Package kv holds the generated messages, client and server of the example store.
package kv

//go:generate go tool verbatim-gen kv.fbs
