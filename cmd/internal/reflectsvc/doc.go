// Package reflectsvc holds the command's stubs for the reflection service, generated from
// its schema as any client's would be.
package reflectsvc

//go:generate go tool verbatim-gen ../../../rpc/internal/reflectsvc/reflection.fbs
