// Package rxetest tests Verbatim against the kernel's Soft-RoCE, in QEMU guests.
// It needs root and what "verbatim rxe run" needs:
//
//	go test -tags rxe ./test/rxetest
package rxetest
