package bench

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
)

// ChildFlag marks a server that Run started. It answers each line on its standard
// input with its usage, and exits when that input ends.
const ChildFlag = "child"

const banner = "serving on"

// Serve runs the server of cfg.Transport until ctx ends. Any of Verbatim's
// transports gets a server for all of them. control is nil unless it is a child, and a
// child with Replicas is a group's switch.
func Serve(ctx context.Context, cfg Config, address string, control io.Reader, out io.Writer) error {
	if err := cfg.check(); err != nil {
		return err
	}
	if isUCX(cfg.Transport) {
		return errors.New("ucx runs its own two programs on this machine, and so takes no --serve")
	}
	cfg.prepare()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	serve := systems[cfg.Transport].serve
	if cfg.Replicas > 0 {
		serve = serveSwitch
	}
	listening := func(address string) {
		fmt.Fprintln(out, banner, address)
		if control != nil {
			go func() {
				for lines := bufio.NewScanner(control); lines.Scan(); {
					used := ownUsage()
					fmt.Fprintln(out, used.mallocs, int64(used.cpu))
				}
				cancel()
			}()
		}
	}
	return profile(cfg.CPUProfile, func() error { return serve(ctx, cfg, address, listening) })
}

// A process is this program again, as a server.
type process struct {
	cmd     *exec.Cmd
	in      io.WriteCloser
	out     *bufio.Reader
	address string
	used    usage
	// killed says that it was, on purpose.
	killed bool
}

type processes []*process

// startServers starts all that cfg needs, and names them in it. Those that it returns
// must be stopped even after an error.
func startServers(cfg *Config) (processes, error) {
	if cfg.Replicas > 0 {
		return startGroup(cfg)
	}
	p, err := startServer(*cfg, "server")
	if err != nil {
		return nil, err
	}
	cfg.Target = p.address
	return processes{p}, nil
}

// startServer starts one, whose role is the suffix of its profile.
func startServer(cfg Config, role string, flags ...string) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.Command(self, "bench", "--serve=127.0.0.1:0", "--"+ChildFlag, "--transport="+cfg.Transport,
		"--size="+strconv.Itoa(cfg.Size*max(cfg.Blocks, 1)), "--borrow="+strconv.FormatBool(cfg.Borrow), "--device="+cfg.Device,
		"--reply-size="+strconv.Itoa(cfg.ReplySize), "--tls="+strconv.FormatBool(cfg.TLS), "--pollers="+strconv.Itoa(cfg.Pollers))}
	if cfg.Debug {
		flags = append(flags, "--debug")
	}
	if cfg.CPUProfile != "" {
		flags = append(flags, "--cpuprofile="+cfg.CPUProfile+"."+role)
	}
	p.cmd.Args, p.cmd.Stderr = append(p.cmd.Args, flags...), os.Stderr
	if p.in, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.out = bufio.NewReader(out)
	if _, err := fmt.Fscanf(p.out, banner+" %s\n", &p.address); err != nil {
		return nil, errors.Join(fmt.Errorf("the server did not start: %w", err), p.stop())
	}
	return p, nil
}

// usage includes this process. For one that has died, which stop reports, it has the last answer.
func (all processes) usage() usage {
	sum := ownUsage()
	for _, p := range all {
		_, _ = fmt.Fprintln(p.in)
		_, _ = fmt.Fscanln(p.out, &p.used.mallocs, &p.used.cpu)
		sum.mallocs, sum.cpu = sum.mallocs+p.used.mallocs, sum.cpu+p.used.cpu
	}
	return sum
}

func (all processes) stop() (err error) {
	for _, p := range all {
		err = errors.Join(err, p.stop())
	}
	return err
}

func (p *process) stop() error {
	if err := errors.Join(p.in.Close(), p.cmd.Wait()); err != nil && !p.killed {
		return fmt.Errorf("the server: %w", err)
	}
	return nil
}
