package bench

import (
	"syscall"
	"time"
)

// A Fault is what happens to one replica halfway through a measurement.
type Fault string

// The faults.
const (
	Pause Fault = "pause"
	Kill  Fault = "kill"
)

// inject has the fault strike the second replica, which is in the middle of a chain. What it
// returns ends a pause.
func (all processes) inject(cfg Config) (end func()) {
	if cfg.Fault == "" {
		return func() {}
	}
	victim, struck := all[1], make(chan struct{})
	time.AfterFunc(cfg.Duration/2, func() {
		defer close(struck)
		victim.killed = cfg.Fault == Kill
		_ = victim.cmd.Process.Signal(map[Fault]syscall.Signal{Pause: syscall.SIGSTOP, Kill: syscall.SIGKILL}[cfg.Fault]) // stop reports one that has died
	})
	return func() {
		<-struck
		_ = victim.cmd.Process.Signal(syscall.SIGCONT) // it may have been killed
	}
}
