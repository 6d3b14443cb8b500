package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// UCX is measured by its own tool, with active messages over TCP on loopback or over
// shared memory. That has two tests, and no calls. One is a ping-pong, which stands in for one caller's small
// calls. The other sends one way and gets no replies, with as many sends outstanding
// as there would be callers.
const (
	ucx        = "ucx"
	ucxShm     = "ucx-shm"
	ucxProgram = "ucx_perftest"
	// Beside --remote, the faster of these counts.
	ucxMessages, ucxGet = "ucp_am_bw", "ucp_get"

	// The tool runs for a count and not for a time, so the count grows from ucxFirstCount,
	// by at most ucxGrowth times, until a run is long enough.
	ucxFirstCount = 16
	ucxGrowth     = 64
	ucxRetry      = 10 * time.Millisecond
)

// A ucxReport is the tool's last line. In a ping-pong, each direction counts as a message.
type ucxReport struct{ quantileMicros, messagesPerSecond float64 }

func isUCX(transport string) bool { return transport == ucx || transport == ucxShm }

// runUCX reports the best of the settings of UCX_TLS that are worth trying.
func runUCX(ctx context.Context, cfg Config) (Result, error) {
	if _, err := exec.LookPath(ucxProgram); err != nil {
		return Result{}, fmt.Errorf("%s is missing; install the package ucx-utils", ucxProgram)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*cfg.Duration+callLimit)
	defer cancel()

	settings := []string{"tcp"}
	if cfg.Transport == ucxShm {
		settings = []string{"sm"}
		if cfg.Size > floorPacket {
			// Given the choice, UCX has the kernel copy large messages, which can be the slower way.
			settings = append(settings, "posix")
		}
	}
	tests := []string{ucxMessages}
	if cfg.Remote != "" && cfg.Transport == ucxShm {
		tests = append(tests, ucxGet)
	}
	cfg.Duration /= time.Duration(len(settings) * len(tests))
	var best Result
	for _, tls := range settings {
		for _, test := range tests {
			r, err := measureUCX(ctx, cfg, tls, test)
			if err != nil {
				return Result{}, err
			}
			if r.CallsPerSecond > best.CallsPerSecond {
				best = r
			}
		}
	}
	return best, nil
}

func measureUCX(ctx context.Context, cfg Config, tls, oneWay string) (Result, error) {
	// A ping-pong's answer is as large as its request, which would be unfair to large ones.
	r := Result{Transport: cfg.Transport, Workload: cfg.Workload, Connection: "UCX_TLS=" + tls, OneWay: cfg.Callers > 1 || cfg.Size > floorPacket || cfg.Remote != ""}
	if cfg.Remote != "" {
		r.Connection += " " + oneWay
	}
	test, directions, d := []string{"-t", oneWay, "-O", strconv.Itoa(cfg.Callers)}, 1.0, cfg.Duration
	if !r.OneWay {
		test, directions, d = []string{"-t", "ucp_am_lat"}, 2, cfg.Duration/2 // a run gives one quantile
	}
	run := func(count int64, percentile string) (ucxReport, error) {
		return runPerftest(ctx, tls, slices.Concat(test, []string{
			"-s", strconv.Itoa(cfg.Size), "-n", fmt.Sprint(count), "-w", fmt.Sprint(count / 5), "-R", percentile,
		}))
	}
	for r.Calls = ucxFirstCount; ; {
		cpuBefore := cpuTime(syscall.RUSAGE_CHILDREN)
		report, err := run(r.Calls, "50")
		if err != nil {
			return Result{}, err
		}
		r.CallsPerSecond = report.messagesPerSecond / directions
		if enough := int64(r.CallsPerSecond * d.Seconds()); r.Calls < enough/2 {
			r.Calls = min(enough, r.Calls*ucxGrowth)
			continue
		}
		r.CPUMicrosPerCall = microsEach(cpuTime(syscall.RUSAGE_CHILDREN)-cpuBefore, r.Calls+r.Calls/5)
		r.GbitPerSecond = gbits(r.CallsPerSecond * float64(cfg.Size))
		if r.OneWay {
			return r, nil
		}
		tail, err := run(r.Calls, "99")
		r.P50Micros, r.P99Micros = directions*report.quantileMicros, directions*tail.quantileMicros
		return r, err
	}
}

// runPerftest runs both ends of one test.
func runPerftest(ctx context.Context, tls string, args []string) (ucxReport, error) {
	port, release, err := reservePort()
	if err != nil {
		return ucxReport{}, fmt.Errorf("find a port for %s: %w", ucxProgram, err)
	}
	defer release()

	ctx, cancel := context.WithCancelCause(ctx)
	serverEnded := make(chan struct{})
	go func() {
		defer close(serverEnded)
		if _, err := perftest(ctx, tls, "-p", port); err != nil {
			cancel(err)
		}
	}()
	defer func() {
		cancel(nil)
		<-serverEnded
	}()
	// The server does not say when it listens.
	for ; ; time.Sleep(ucxRetry) {
		out, err := perftest(ctx, tls, append([]string{"127.0.0.1", "-p", port, "-f", "-v"}, args...)...)
		if err == nil {
			return parseUCX(string(out))
		}
		if !bytes.Contains(out, []byte("Connection refused")) {
			return ucxReport{}, cmp.Or(context.Cause(ctx), err)
		}
	}
}

// reservePort keeps a free port from being given to another program. Its socket does not listen, so
// the tool's server, which also sets SO_REUSEADDR, can still bind the port.
func reservePort() (port string, release func(), _ error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return "", nil, err
	}
	syscall.CloseOnExec(fd)
	release = func() { _ = syscall.Close(fd) } // it has carried nothing
	bindErr := errors.Join(syscall.Bind(fd, new(syscall.SockaddrInet4)), syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	bound, err := syscall.Getsockname(fd)
	if err := errors.Join(bindErr, err); err != nil {
		release()
		return "", nil, err
	}
	return strconv.Itoa(bound.(*syscall.SockaddrInet4).Port), release, nil
}

func perftest(ctx context.Context, tls string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, ucxProgram, args...)
	cmd.Env = append(cmd.Environ(), "UCX_TLS="+tls, "UCX_NET_DEVICES=lo", "LC_ALL=C")
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", ucxProgram, err, bytes.TrimSpace(out))
	}
	return out, err
}

// parseUCX reads the columns iterations, a percentile of the latency, five means, and
// the overall rate of messages.
func parseUCX(out string) (r ucxReport, err error) {
	for _, line := range slices.Backward(strings.Split(out, "\n")) {
		if fields := strings.Split(line, ","); len(fields) == 8 {
			var rateErr error
			r.quantileMicros, err = strconv.ParseFloat(fields[1], 64)
			r.messagesPerSecond, rateErr = strconv.ParseFloat(fields[7], 64)
			if errors.Join(err, rateErr) == nil && r.messagesPerSecond > 0 {
				return r, nil
			}
		}
	}
	return r, fmt.Errorf("%s printed no figures: %q", ucxProgram, out)
}
