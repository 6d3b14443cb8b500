// Package nattest has only tests: of connections across address translation, done
// by a relay on loopback and by the kernel in network namespaces, and over IPv6.
package nattest
