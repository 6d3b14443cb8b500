package spin

import "golang.org/x/sys/unix"

// yield offers the core to another thread.
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
