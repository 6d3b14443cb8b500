package allreduce

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// bind gives a rank a core of its own if there are enough, as mpirun does. It confines the calling
// goroutine, which must end soon, and the process that this starts.
func bind(rank, ranks int) {
	var allowed, own unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil || allowed.Count() < ranks {
		return
	}
	for core := 0; own.Count() == 0; core++ {
		if !allowed.IsSet(core) {
			continue
		}
		if rank == 0 {
			own.Set(core)
		}
		rank--
	}
	runtime.LockOSThread()
	_ = unix.SchedSetaffinity(0, &own) // otherwise it runs anywhere
}
