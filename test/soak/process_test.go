//go:build linux

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// A process is a child as the test sees it. One goroutine at a time may use it. Once
// the soak has failed, its methods do nothing.
type process struct {
	*soak
	role   role
	index  int
	mortal bool
	// launcher is the command that confines it, and then runs its arguments.
	launcher []string

	cmd      *exec.Cmd
	commands *json.Encoder
	answers  chan usage
	doomed   atomic.Bool
	exited   chan struct{}

	first, last usage
	// rests has what it held after each round.
	rests []amounts
}

func (p *process) String() string { return fmt.Sprintf("%s-%d", p.role, p.index) }

func (p *process) file(suffix string) string { return filepath.Join(p.logs, p.String()+suffix) }

func (p *process) start() {
	if p.ctx.Err() != nil {
		return
	}
	if err := p.launch(); err != nil {
		p.fail(fmt.Errorf("start %v: %w", p, err))
		return
	}
	// A replacement may have callers before it can be measured.
	if u := p.tell(command{Verb: measure}); p.first == (usage{}) {
		p.first = u
	}
}

func (p *process) launch() error {
	s := p.setup
	s.Role, s.Index, s.Life, s.Profile = p.role, p.index, p.lives.Add(1), p.file(".heap")
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	args := append(slices.Clone(p.launcher), p.executable)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), childVariable+"="+string(encoded), "GORACE=halt_on_error=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a stopped child would not see its input end
	log, err := os.Create(p.file(".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stderr = log
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.journal.Printf("%v: started", p)
	p.doomed.Store(false)
	p.cmd, p.commands, p.answers, p.exited = cmd, json.NewEncoder(in), make(chan usage, 1), make(chan struct{})
	go p.listen(json.NewDecoder(out))
	return nil
}

// listen passes answers on, and fails the soak if the child ends unasked.
func (p *process) listen(out *json.Decoder) {
	defer close(p.exited)
	for u := (usage{}); out.Decode(&u) == nil; {
		p.answers <- u
	}
	if err := p.cmd.Wait(); !p.doomed.Load() {
		log, _ := os.ReadFile(p.file(".log")) // the exit status is left
		reason, _, _ := strings.Cut(string(log), "\ngoroutine ")
		p.fail(fmt.Errorf("%v ended with %w:\n%s", p, err, reason))
	}
}

// tell waits until the child has carried out a command.
func (p *process) tell(c command) (u usage) {
	if p.ctx.Err() != nil {
		return u
	}
	if c.Verb != measure {
		p.journal.Printf("%v: %+v", p, c)
	}
	_ = p.commands.Encode(c) // listen reports a child that has gone
	select {
	case u = <-p.answers:
	case <-p.ctx.Done():
	case <-time.After(2 * p.setup.Patience): // the child's own complaint says more
		p.fail(fmt.Errorf("%v does not %s", p, c.Verb))
	}
	return u
}

// pause stops the child for a while.
func (p *process) pause(ctx context.Context, d time.Duration) {
	p.journal.Printf("%v: stopped for %v", p, d)
	_ = p.cmd.Process.Signal(syscall.SIGSTOP) // as in tell
	sleep(ctx, d)
	_ = p.cmd.Process.Signal(syscall.SIGCONT)
}

// end sends a fatal signal, and waits for its effect.
func (p *process) end(signal syscall.Signal) {
	if p.cmd != nil {
		p.journal.Printf("%v: %v", p, signal)
		p.doomed.Store(true)
		_ = p.cmd.Process.Signal(signal) // it may have ended already
		<-p.exited
	}
}

// settle waits until the child holds no more than at its start.
func (p *process) settle() {
	for deadline := time.Now().Add(p.setup.Patience); p.ctx.Err() == nil; sleep(p.ctx, 100*time.Millisecond) {
		p.last = p.tell(command{Verb: measure})
		found := leaks(p.first.Held, p.last.Held)
		if found == nil {
			return
		}
		if time.Now().After(deadline) {
			p.fail(fmt.Errorf("%v still holds %s", p, strings.Join(found, "; ")))
		}
	}
}

// checkGrowth waits for a process at rest to hold little more than it did after the first rounds.
func (p *process) checkGrowth() {
	for deadline := time.Now().Add(p.setup.Patience); !p.mortal; {
		found := growth(p.rests)
		if found == nil || !sleep(p.ctx, 100*time.Millisecond) {
			return
		}
		if time.Now().After(deadline) {
			p.fail(fmt.Errorf("%v grows from round to round, in %s", p, strings.Join(found, "; and in ")))
		}
		p.rests[len(p.rests)-1] = p.tell(command{Verb: measure}).Held
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
