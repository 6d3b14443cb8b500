package ibverbs

import (
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MemlockLimit returns how much memory this process may register, on all
// devices together. Each region counts in whole pages, and a NIC's queues count
// too. There is no limit with CAP_IPC_LOCK.
func MemlockLimit() (bytes int64, unlimited bool) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil || limit.Cur > math.MaxInt64 || mayLockAny() {
		return 0, true
	}
	return int64(limit.Cur), false
}

// mayLockAny mirrors capable(CAP_IPC_LOCK) in the kernel's ib_umem_get, to which
// the root of a user namespace, as in a rootless container, is nobody.
func mayLockAny() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err != nil || sets[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0 {
		return false
	}
	uids, err := os.ReadFile("/proc/self/uid_map")
	return err != nil || slices.Equal(strings.Fields(string(uids)), []string{"0", "0", "4294967295"})
}
