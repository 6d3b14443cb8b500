// Package builders holds one benchmark: what sending large fields by reference
// gains in whole calls, over building the same messages with upstream's builder.
package builders
