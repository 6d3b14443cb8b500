// Package reflectsvc holds the generated code of the reflection service, which
// package rpc/reflection serves.
package reflectsvc

//go:generate go tool verbatim-gen reflection.fbs
