// Package reflectsvc holds the generated code of the reflection service, which
// package rpc/reflection serves and the command verbatim calls.
package reflectsvc

//go:generate go tool verbatim-gen reflection.fbs
