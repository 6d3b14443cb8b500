package diagnose

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// long is the single wait that counts as slow by default.
const long = 20 * diagnosis.DefaultSlow

// A player is a process that has one of the roles.
type player struct {
	*os.Process
	page, address string
	in            io.Writer
}

func start(t *testing.T, role, args string) player {
	t.Helper()
	p := prepare(t, role)
	fmt.Fprintln(p.in, args)
	return p
}

// prepare starts a process that waits for its arguments.
func prepare(t *testing.T, role string) (p player) {
	t.Helper()
	cmd := exec.Command(must(os.Executable()), "play", role)
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	cmd.Stderr = t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = in.Close()
		_ = cmd.Wait()
	})
	if _, err := fmt.Fscanln(out, &p.page, &p.address); err != nil {
		t.Fatal(err)
	}
	p.Process, p.in = cmd.Process, in
	return p
}

// startJob starts a rank for each time of computing.
func startJob(t *testing.T, computes ...string) (ranks []player) {
	var targets []string
	for range computes {
		p := prepare(t, "rank")
		ranks, targets = append(ranks, p), append(targets, p.address)
	}
	for i, p := range ranks {
		fmt.Fprintln(p.in, computes[i], i, strings.Join(targets, " "))
	}
	return ranks
}

// pages has the snapshots of some processes.
type pages = []*snapshot.Process

// await reads the pages until they show an event, and returns that one reading. The event is a fact
// about the processes, and never a diagnosis, so a test asks for its diagnosis only once.
//
// A reading in which a peer missed a ping is passed over: the machine has then really frozen it.
func await(t *testing.T, event func(pages) bool, players ...player) []diagnosis.Source {
	t.Helper()
	return readUntil(t, Reader{Watch: 30 * time.Millisecond, Timeout: testutil.Patience}, players, func(sources []diagnosis.Source) bool {
		var all pages
		for _, s := range sources {
			if s.Now == nil || hasSilentPeer(s.Now) {
				return false
			}
			all = append(all, s.Now)
		}
		return event(all)
	})
}

// awaitStopped is await for when the first process has been stopped. Each of the others must show the event.
func awaitStopped(t *testing.T, event func(*snapshot.Process) bool, players ...player) []diagnosis.Source {
	t.Helper()
	stopped := readUntil(t, Reader{Timeout: 100 * time.Millisecond}, players[:1], func(s []diagnosis.Source) bool { return s[0].Silent > 0 })
	return append(stopped, readUntil(t, Reader{Watch: 30 * time.Millisecond, Timeout: testutil.Patience}, players[1:], func(sources []diagnosis.Source) bool {
		return !slices.ContainsFunc(sources, func(s diagnosis.Source) bool { return s.Now == nil || !event(s.Now) })
	})...)
}

func readUntil(t *testing.T, r Reader, players []player, done func([]diagnosis.Source) bool) (sources []diagnosis.Source) {
	t.Helper()
	var addresses []string
	for _, p := range players {
		addresses = append(addresses, p.page)
	}
	testutil.Eventually(t, "the pages to show the event", func() bool {
		var err error
		sources, _, err = r.Read(t.Context(), addresses)
		return err == nil && done(sources)
	})
	return sources
}

func hasSilentPeer(p *snapshot.Process) bool {
	return slices.ContainsFunc(p.Connections, func(c snapshot.Connection) bool { return c.Silent > 0 })
}

// waited is the longest that a call in flight has been in a stage, not counting a group's own streams.
func waited(p *snapshot.Process, stage snapshot.Stage) (most time.Duration) {
	for _, c := range p.Calls {
		if c.Wait.Stage == stage && (c.Method != "" || !c.Stream) {
			most = max(most, c.Wait.For)
		}
	}
	return most
}

func diagnose(slow time.Duration, sources ...diagnosis.Source) diagnosis.Report {
	return diagnosis.Analyse(diagnosis.Input{Sources: sources, Slow: slow})
}

// expect checks the first finding of a diagnosis with the default threshold.
func expect(t *testing.T, cause diagnosis.Cause, blamed, words string, sources ...diagnosis.Source) {
	t.Helper()
	expectIn(t, diagnose(diagnosis.DefaultSlow, sources...), cause, blamed, words)
}

func expectIn(t *testing.T, r diagnosis.Report, cause diagnosis.Cause, blamed, words string) {
	t.Helper()
	if r.Cause != cause || !strings.HasPrefix(r.Blamed, blamed) || !strings.Contains(fmt.Sprint(r.Sentence, r.Evidence), words) {
		t.Errorf("want %s of %s with %q, got %+v", cause, blamed, words, r)
	}
}

// expectAmong is for a mild fault, before which a loaded machine can put a real one of its own making.
func expectAmong(t *testing.T, r diagnosis.Report, cause diagnosis.Cause, blamed, words string) {
	t.Helper()
	if i := slices.IndexFunc(r.Others, func(f diagnosis.Finding) bool { return f.Cause == cause && f.Blamed == blamed }); i >= 0 {
		r.Finding = r.Others[i]
	}
	expectIn(t, r, cause, blamed, words)
}
