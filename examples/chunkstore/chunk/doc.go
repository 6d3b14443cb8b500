// Package chunk holds the generated messages, clients and server of the chunk store.
package chunk

//go:generate go tool verbatim-gen chunk.fbs
