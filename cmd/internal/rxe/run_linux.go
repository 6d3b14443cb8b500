package rxe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// bootTimeout ends a guest that hangs before its command has started. It allows
// for many emulated guests on few processors.
const bootTimeout = 5 * time.Minute

// providerFile tells libibverbs of the Soft-RoCE driver.
const providerFile = "/etc/libibverbs.d/rxe.driver"

var errGuestDied = errors.New("the guest stopped before its command ended")

// Run runs a command in a new guest that has the device rxe0, and returns its
// exit status. With a host command too, the status is that of the first to fail,
// which ends the run. The error is for a run that gave no status.
//
// When started with the arguments "rxe guest", this executable must call [Guest].
func Run(ctx context.Context, c Config) (status int, err error) {
	j, err := newJob(c)
	if err != nil {
		return 0, err
	}
	if err := checkHost(); err != nil {
		return 0, err
	}
	if c.Progress == nil {
		c.Progress = io.Discard
	}

	// The network namespace and the children belong to one thread. It is never
	// unlocked, so it ends with its goroutine.
	var wg sync.WaitGroup
	wg.Go(func() {
		runtime.LockOSThread()
		status, err = runOnThread(ctx, c, j)
	})
	wg.Wait()
	return status, err
}

// checkHost names all that this machine lacks for a guest.
func checkHost() error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the guest needs an amd64 machine: use `verbatim rxe up` here")
	}
	err := require(qemu, "busybox", "modprobe")
	if _, statErr := os.Stat(providerFile); statErr != nil {
		err = errors.Join(err, errors.New("cannot find libibverbs' rxe driver: apt-get install ibverbs-providers"))
	}
	return err
}

func runOnThread(ctx context.Context, c Config, j *job) (int, error) {
	image, err := findImage(ctx, c.Kernel, c.Progress)
	if err != nil {
		return 0, err
	}
	var tap *os.File
	if j.Linked {
		if tap, err = enterPrivateNetwork(); err != nil {
			return 0, err
		}
		defer tap.Close()
	}
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("%w after %v: raise --timeout", ErrTimeout, c.Timeout))
		defer cancel()
	}
	m, err := boot(c, j, image, tap)
	if err != nil {
		return 0, err
	}
	defer m.port.Close()
	s := newSession(c)
	s.wg.Go(func() { s.results <- s.serve(m.channel, j) })
	status, err := s.wait(ctx)
	m.stop()
	s.stop(ctx)
	if errors.Is(err, errGuestDied) {
		err = fmt.Errorf("%w. Its console ends with:\n%v", err, m.console)
	}
	return status, err
}

// A session follows the commands of one run.
type session struct {
	config  Config
	started chan struct{} // closed when the guest's command has
	results chan result   // one from each side
	host    *exec.Cmd
	wg      sync.WaitGroup
}

type result struct {
	side   Side
	status int
	err    error
}

func newSession(c Config) *session {
	return &session{config: c, started: make(chan struct{}), results: make(chan result, 2)}
}

// serve plays the host's part on the port.
func (s *session) serve(guest *channel, j *job) result {
	for {
		m, err := guest.receive()
		if err != nil {
			return result{err: errGuestDied}
		}
		switch m.Kind {
		case booted:
			_ = guest.send(message{Kind: work, Job: j}) // the next receive fails too
		case started:
			close(s.started)
			// Not waited for: a read of the input cannot be interrupted.
			go func() {
				if s.config.Stdin != nil {
					guest.forward(stdin, s.config.Stdin)
				}
				_ = guest.send(message{Kind: stdin})
			}()
		case stdout:
			_, err = s.config.Stdout.Write(m.Data)
		case stderr:
			_, err = s.config.Stderr.Write(m.Data)
		case exited:
			return result{side: GuestSide, status: m.Status}
		case failed:
			err = fmt.Errorf("in the guest: %s", m.Data)
		}
		if err != nil {
			return result{err: err}
		}
	}
}

// wait returns when the run is decided.
func (s *session) wait(ctx context.Context) (int, error) {
	started, booting := s.started, time.After(bootTimeout)
	running := 1
	if s.config.Host != "" {
		running++
	}
	for running > 0 {
		select {
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		case <-booting:
			return 0, fmt.Errorf("%w: it did not boot in %v", errGuestDied, bootTimeout)
		case <-started:
			started, booting = nil, nil
			if err := s.startHost(); err != nil {
				return 0, err
			}
		case r := <-s.results:
			if r.err != nil || r.status != 0 || r.side == s.config.Until {
				return r.status, r.err
			}
			running--
		}
	}
	return 0, nil
}

func (s *session) startHost() error {
	if s.config.Host == "" {
		return nil
	}
	cmd := exec.Command("/bin/sh", "-c", s.config.Host)
	cmd.Stdout, cmd.Stderr = s.config.Stdout, s.config.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	cmd.WaitDelay = time.Second // for children that keep its output open
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the host's command: %w", err)
	}
	s.host = cmd
	s.wg.Go(func() {
		if err := cmd.Wait(); cmd.ProcessState == nil {
			s.results <- result{err: err}
			return
		}
		s.results <- result{side: HostSide, status: shellStatus(cmd.ProcessState.Sys().(syscall.WaitStatus))}
	})
	return nil
}

// stop ends what is left of the host's command, and waits for the last output
// unless the run is cancelled. The guest must have stopped.
func (s *session) stop(ctx context.Context) {
	if s.host != nil {
		_ = unix.Kill(-s.host.Process.Pid, unix.SIGKILL) // the group may have ended
	}
	written := make(chan struct{})
	go func() {
		s.wg.Wait()
		close(written)
	}()
	select {
	case <-written:
	case <-ctx.Done(): // the output may be a pipe that nobody reads
	}
}
