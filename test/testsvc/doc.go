// Package testsvc holds the generated service that tests of package rpc call.
package testsvc

//go:generate go tool verbatim-gen testsvc.fbs
