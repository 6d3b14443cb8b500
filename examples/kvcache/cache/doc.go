// Package cache is the generated code of the kvcache example.
package cache

//go:generate go tool verbatim-gen cache.fbs
