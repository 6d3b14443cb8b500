package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
)

// childVariable is set for the processes of a cluster.
const childVariable = "CHUNKSTORE_CHILD"

// dieWithParent ends a cluster's process when its standard input closes, so that none
// is left behind however the demonstration ends.
func dieWithParent() {
	if os.Getenv(childVariable) != "" {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
			os.Exit(1)
		}()
	}
}

// A cluster is three replicas and a switch, as processes on loopback, for the
// demonstration and the tests.
type cluster struct {
	replicas []*process
	relay    *process
	targets  []string
}

// startCluster keeps stores and logs in dir, and gives the replicas further flags.
func startCluster(dir string, flags ...string) (*cluster, error) {
	c := new(cluster)
	var err error
	c.relay, err = newProcess(filepath.Join(dir, "switch"), "switch")
	for i := 0; i < 3 && err == nil; i++ {
		var p *process
		p, err = newProcess(filepath.Join(dir, fmt.Sprint("replica", i)), "replica")
		if err == nil {
			// An RDMA device could reach the switch only on port 4791.
			c.replicas, c.targets = append(c.replicas, p), append(c.targets, "rc://"+p.address+"?device=soft")
		}
	}
	for i, p := range c.replicas {
		peers := slices.Concat(c.targets[:i], c.targets[i+1:])
		p.args = slices.Concat(p.args, []string{"-dir", p.dir, "-peers", strings.Join(peers, ",")}, flags)
	}
	for _, p := range c.processes() {
		if err == nil {
			err = p.start()
		}
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *cluster) processes() []*process { return append(slices.Clone(c.replicas), c.relay) }

func (c *cluster) close() {
	for _, p := range c.processes() {
		if p != nil {
			p.kill()
		}
	}
}

// A process is a server that can be killed, and started again on the same address.
type process struct {
	address, dir string
	args         []string
	cmd          *exec.Cmd // nil while it is dead
}

func newProcess(dir, command string) (*process, error) {
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	return &process{address: address, dir: dir, args: []string{command, "-listen", address}}, nil
}

// The kernel could give an ephemeral port to another program while a process is dead. So
// ports come from below that range and below rpctest's, in turn from a random start.
const lowestPort, ports = 10000, 8000

var (
	firstPort  = rand.IntN(ports)
	portsTried atomic.Int32
)

// freeAddress finds a port that is free for TCP, and for a switch's UDP.
func freeAddress() (address string, err error) {
	for range 100 {
		address = fmt.Sprint("127.0.0.1:", lowestPort+(firstPort+int(portsTried.Add(1)))%ports)
		err = tryPort(address)
		if err == nil {
			break
		}
	}
	return address, err
}

func tryPort(address string) error {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	return udp.Close()
}

// start returns when the process serves.
func (p *process) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	logFile, err := os.OpenFile(p.dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	cmd := exec.Command(self, p.args...)
	cmd.Env, cmd.Stderr = append(cmd.Environ(), childVariable+"=1"), logFile
	_, inErr := cmd.StdinPipe() // cmd holds it open
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd = cmd
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		p.kill()
		logged, _ := os.ReadFile(logFile.Name())
		return fmt.Errorf("%s did not start: %s", filepath.Base(p.dir), logged)
	}
	return nil
}

// kill is kill -9.
func (p *process) kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // it may have ended already
		_ = p.cmd.Wait()         // this says that it was killed
		p.cmd = nil
	}
}

// disk looks into a replica's directory behind its back.
func (p *process) disk() *store { return &store{dir: p.dir} }

func (p *process) chunkCount() int {
	files, _ := filepath.Glob(filepath.Join(p.dir, "chunks", "*", "*")) // the pattern is well formed
	return len(files)
}
