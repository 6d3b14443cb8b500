// Package ibverbs is the verbs.Device of RDMA NICs and of the kernel's
// Soft-RoCE (rxe). It is tested on Soft-RoCE, and not yet on a NIC.
//
// [Choose] picks a port from the addresses of a connection, [Open] opens it, and
// [List] describes every port for people.
//
// libibverbs.so.1 is loaded when it is first needed, without cgo, so one binary
// runs with or without it. That binary is dynamically linked. The build tag
// noibverbs leaves the loader out; Choose and Open then fail, as they do on any
// system but linux/amd64 and linux/arm64.
//
// On RoCE the kernel looks up the peer's MAC address inside QP.Connect and
// Device.NewRoute. They can block for about two seconds if it does not answer.
package ibverbs
