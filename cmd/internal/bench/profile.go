package bench

import (
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
)

// profile runs work, and writes a CPU profile of it to the named file, if there is one.
func profile(name string, work func() error) (err error) {
	if name == "" {
		return work()
	}
	file, err := os.Create(name)
	if err != nil {
		return fmt.Errorf("--cpuprofile: %w", err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := pprof.StartCPUProfile(file); err != nil {
		return fmt.Errorf("--cpuprofile: %w", err)
	}
	defer pprof.StopCPUProfile()
	return work()
}
