// Package echo holds the benchmark's generated stubs.
package echo

//go:generate go tool verbatim-gen echo.fbs
