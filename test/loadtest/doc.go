// Package loadtest has only tests. They measure a server in a process of its own,
// against clients that stall and against many connections.
package loadtest
