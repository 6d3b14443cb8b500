// Package echo holds stubs for the service of "verbatim bench", which the tests run in a guest.
package echo

//go:generate go tool verbatim-gen ../../../../cmd/internal/bench/echo/echo.fbs
