package allreduce

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

//go:embed mpi/allreduce.c
var source []byte

// An openMPI runs mpi/allreduce.c, which it builds as program.
type openMPI struct {
	Config
	program string
}

// A setting is an algorithm, and the parameters of mpirun that choose it.
type setting struct {
	algorithm  string
	parameters []string
}

func (m openMPI) shared() bool { return m.Transport == "shm" || m.Transport == "auto" }

func (m openMPI) build(ctx context.Context) error {
	const install = "install the packages openmpi-bin and libopenmpi-dev"
	version, _ := exec.CommandContext(ctx, "mpirun", "--version").Output()
	if !bytes.Contains(version, []byte("Open MPI")) {
		return errors.New("there is no mpirun of Open MPI; " + install)
	}
	cmd := exec.CommandContext(ctx, "mpicc", "-O2", "-o", m.program, "-x", "c", "-")
	cmd.Stdin = bytes.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s; %s", err, bytes.TrimSpace(out), install)
	}
	return nil
}

// tune returns the fastest of the settings that are worth trying at this size.
func (m openMPI) tune(ctx context.Context) (best setting, err error) {
	const eager = 4 << 10
	settings := []setting{{algorithm: "default"}}
	for _, algorithm := range []string{"recursive_doubling", "ring", "segmented_ring", "rabenseifner"} {
		if m.Size > eager || algorithm == "recursive_doubling" {
			settings = append(settings, setting{algorithm, []string{"coll_tuned_use_dynamic_rules=1", "coll_tuned_allreduce_algorithm=" + algorithm}})
		}
	}
	if m.shared() && m.Size > eager {
		// Given the choice, it has the kernel copy large messages, which can be the slower way.
		for _, s := range settings {
			settings = append(settings, setting{s.algorithm, slices.Concat(s.parameters, []string{"btl_vader_single_copy_mechanism=none"})})
		}
	}
	var fastest Result
	for i, s := range settings {
		r, err := m.run(ctx, s, m.Duration/3)
		if err != nil {
			return best, err
		}
		if i == 0 || faster(r, fastest) < 0 {
			best, fastest = s, r
		}
	}
	return best, nil
}

func (m openMPI) run(ctx context.Context, s setting, duration time.Duration) (Result, error) {
	r := Result{Transport: "openmpi-tcp", Ranks: m.Ranks, Size: m.Size, Algorithm: s.algorithm}
	parameters := append([]string{"btl=self,tcp"}, s.parameters...)
	if m.shared() {
		r.Transport, parameters[0] = "openmpi-shm", "btl=self,vader"
	}
	r.Connection = strings.Join(parameters, " ")
	ctx, cancel := context.WithTimeout(ctx, 2*duration+setUpLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", fmt.Sprint(m.Ranks),
		m.program, fmt.Sprint(m.Size), fmt.Sprint(duration.Seconds()))
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second // so that it ends its ranks
	// Two mpiruns that share a temporary folder can remove what the other has just made there.
	cmd.Env = append(cmd.Environ(), "LC_ALL=C", "TMPDIR="+filepath.Dir(m.program))
	for _, parameter := range append(parameters, "pml=ob1", "btl_tcp_if_include=127.0.0.0/8") {
		cmd.Env = append(cmd.Env, "OMPI_MCA_"+parameter)
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	var p50, p99 float64
	if err == nil {
		_, err = fmt.Sscan(string(out), &r.Operations, &p50, &p99)
	}
	if err != nil {
		return r, fmt.Errorf("mpirun: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	r.setTimes(p50, p99)
	return r, nil
}
