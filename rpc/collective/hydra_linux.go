package collective

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// hydraJob names a job of MPICH's launcher, Hydra, whose variables do not. A rank inherits a socket
// to Hydra's proxy on its host, and each proxy's command line has the address of the job's mpiexec.
// Asking over the socket instead would use it up, and the program may want it for MPI.
func hydraJob(socket string) string {
	fd, err := strconv.Atoi(socket)
	if err != nil {
		return ""
	}
	proxy, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return ""
	}
	commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", proxy.Pid)) // the job then has no name
	return controlPort(string(commandLine))
}

// controlPort takes a command line as /proc has it.
func controlPort(commandLine string) string {
	_, rest, _ := strings.Cut(commandLine, "\x00--control-port\x00")
	address, _, _ := strings.Cut(rest, "\x00")
	return address
}
