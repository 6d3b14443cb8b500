// Package verbstest tests devices, and code that uses them.
//
// [Run] is the conformance suite that every [verbs.Device] passes.
//
// A [Fabric] makes fake devices that refuse what a NIC refuses and Soft-RoCE
// forgives. They check keys and bounds, read send buffers late, reorder
// completions between queues, keep the slots of unsignalled sends until a later
// completion is polled, and die of a completion queue overrun. A test can fail
// any call, cut the path, raise events, and look for leaks and misuse. [Profiles] give
// a fake the limits of real drivers.
//
//	fabric := verbstest.NewFabric(seed)
//	a := fabric.NewDevice(verbstest.FakeConfig{SendSGEs: 2})
//	b := fabric.NewDevice(verbstest.FakeConfig{MTU: 1024})
//	a.Fail(verbstest.OpConnect, 1)
//	// Run the code under test, and have it close the devices.
//	fabric.Check(t)
//
// A fake has no goroutine and no clock. The sender's Flush moves its messages
// and runs its retry timers, and Deadline says when that is due; the receiver
// need not be called at all. Time may therefore be virtual, and a test with one
// goroutine replays from its seed.
package verbstest
