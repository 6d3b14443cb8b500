//go:build linux

package soak

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

// rankVariable has a rank's number, its job's seed, and the targets.
const rankVariable = "VERBATIM_SOAK_RANK"

var jobs = flag.Int("jobs", 0, "how many jobs TestRanksNameTheVictim runs")

// Each job of processes sums vectors of random lengths until one of its ranks is killed or stopped,
// and all the others must then name that one. A rank that gets no core for a quarter of a second
// counts as stopped too, so this needs an idle machine.
func TestRanksNameTheVictim(t *testing.T) {
	if orders := os.Getenv(rankVariable); orders != "" {
		beRank(orders)
	}
	if *jobs == 0 {
		t.Skip("it needs -jobs")
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	for job := range *jobs {
		target := []string{"shm://%s", "tcp://%s", "rc://%s?device=soft", "ud://%s?device=soft"}[job%4]
		signal := syscall.SIGKILL
		if job%5 == 4 {
			signal = syscall.SIGSTOP
		}
		runJob(t, random, target, signal)
	}
}

func runJob(t *testing.T, random *rand.Rand, target string, signal syscall.Signal) {
	ctx, cancel := context.WithTimeout(t.Context(), *patience)
	defer cancel()
	var sockets []*os.File
	var targets []string
	for range 2 + random.IntN(4) {
		l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		sockets, targets = append(sockets, must(l.File())), append(targets, fmt.Sprintf(target, l.Addr()))
		check(l.Close())
	}
	var ranks []*exec.Cmd
	var outputs []*bufio.Reader
	jobSeed := random.Uint64()
	for rank, socket := range sockets {
		cmd := exec.CommandContext(ctx, os.Args[0], "-test.run", "^TestRanksNameTheVictim$")
		cmd.Env = append(cmd.Environ(), fmt.Sprintf("%s=%d %d %s", rankVariable, rank, jobSeed, strings.Join(targets, ",")))
		cmd.ExtraFiles, cmd.Stderr = []*os.File{socket}, os.Stderr
		ranks, outputs = append(ranks, cmd), append(outputs, bufio.NewReader(must(cmd.StdoutPipe())))
		check(errors.Join(cmd.Start(), socket.Close()))
	}
	victim := random.IntN(len(ranks))
	for range 1 + random.IntN(10) {
		_, _ = outputs[victim].ReadString('\n')
	}
	check(ranks[victim].Process.Signal(signal))
	for rank, out := range outputs {
		line := "\n"
		for line == "\n" && rank != victim {
			line, _ = out.ReadString('\n')
		}
		if rank != victim && !strings.HasPrefix(line, fmt.Sprintf("collective: rank %d: ", victim)) {
			t.Errorf("%v, seed %d: after rank %d was %v, rank %d said %q", targets, jobSeed, victim, signal, rank, line)
		}
	}
	cancel()
	for _, cmd := range ranks {
		_ = cmd.Wait() // one was killed, and the others have been heard
	}
}

// beRank prints an empty line for each sum that is right, and then its error.
func beRank(orders string) {
	var rank int
	var jobSeed uint64
	var targets string
	must(fmt.Sscan(orders, &rank, &jobSeed, &targets))
	listener := must(net.FileListener(os.NewFile(3, "listener")))
	c, err := collective.Join(context.Background(), rank, strings.Split(targets, ","), collective.Listener(listener))
	for random := rand.New(rand.NewPCG(jobSeed, 0)); err == nil; fmt.Println() {
		v := make([]int32, random.IntN(1<<random.IntN(20)))
		for i := range v {
			v[i] = int32(i + rank)
		}
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		err = collective.AllReduce(ctx, c, v, collective.Sum, collective.Algorithm(random.IntN(int(collective.InNetwork))))
		cancel()
		for i := 0; err == nil && i < len(v); i++ {
			if v[i] != int32(c.Size()*i+c.Size()*(c.Size()-1)/2) {
				err = fmt.Errorf("element %d of %d is wrong", i, len(v))
			}
		}
	}
	fmt.Println(err)
	os.Exit(0)
}
