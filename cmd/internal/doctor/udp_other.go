//go:build !linux

package doctor

const (
	bufferFix  = "run `sudo sysctl -w kern.ipc.maxsockbuf=33554432`"
	offloadFix = "use Linux where speed matters"
)

func hasGRO(int) bool { return false }

func udpErrors() map[string]uint64 { return nil }
