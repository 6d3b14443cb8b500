// Package soak has no code. Its tests run servers, clients, switches and the ranks of
// collectives as separate processes on Linux. They keep them busy with calls, group calls,
// reads and writes of regions, and collective operations, over every transport with and
// without TLS. Meanwhile they kill them, stop them and damage their packets.
//
//	go test ./test/soak -run Soak -v -timeout 30m -duration 20m
//	go test ./test/soak -v -run Confined -confined -duration 10s
//
// Every result is compared byte for byte, no call may run twice, memory that has been
// given back must stay untouched, each error needs a fault that explains it, and nothing
// may wait for longer than -patience. Between rounds the calls pause and the lasting
// connections stay open, which shows steady growth. At the end all are closed, and each
// process must be back where it began.
//
// The same -seed draws the same calls and faults. Which call meets which fault also
// depends on timing.
package soak
