// Package cctest tests the built-in controllers in closed loops, on soft devices and a virtual network.
package cctest
