package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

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

// expect diagnoses until the first answer has a cause, a culprit and some words.
func expect(t *testing.T, cause diagnosis.Cause, blamed, words string, args ...string) {
	t.Helper()
	var r diagnosis.Report
	var printed string
	settled := testutil.Settles(testutil.Patience/4, func() bool {
		r, printed = diagnosis.Report{}, toolOutput(t, "", append([]string{"diagnose", "--json", "--watch", "200ms", "--timeout", "2s"}, args...)...)
		_ = json.Unmarshal([]byte(printed[max(strings.Index(printed, "{"), 0):]), &r)
		return r.Cause == cause && strings.HasPrefix(r.Blamed, blamed) && strings.Contains(fmt.Sprint(r.Finding), words)
	})
	if !settled {
		t.Fatalf("want %s of %s with %q, got %s", cause, blamed, words, printed)
	}
	t.Log(printed)
}

func TestDiagnoseASlowHandler(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "30ms")
	client := start(t, "caller", server.address)
	for _, pages := range [][]string{{client.page, server.page}, {client.page}, {server.page}} {
		expect(t, diagnosis.SlowHandler, server.address, "testsvc.Notes/Unary", pages...)
	}
}

func TestDiagnoseAHandlerThatHangsBehindAnother(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "1h")
	proxy := start(t, "proxy", "tcp://"+server.address)
	client := start(t, "caller", proxy.address)
	expect(t, diagnosis.SlowHandler, proxy.address, "in the handler", client.page)
	expect(t, diagnosis.SlowHandler, server.address, "in the handler", client.page, proxy.page, server.page)
}

func TestDiagnoseAFullQuota(t *testing.T) {
	t.Parallel()
	server := start(t, "small server", "1h")
	client := start(t, "uploader", server.address)
	expect(t, diagnosis.FullQuota, server.address, "running handlers of testsvc.Notes/Unary", client.page, server.page)
	expect(t, diagnosis.FullQuota, server.address, "rpc.MaxMemory", client.page)
}

func TestDiagnoseAnUnreadStream(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "0s")
	client := start(t, "idle reader", server.address)
	for _, page := range []string{client.page, server.page} {
		expect(t, diagnosis.UnreadStream, "127.0.0.1", "The client at", page)
	}
}

func TestDiagnosePacketLoss(t *testing.T) {
	t.Parallel()
	server := start(t, "lossy server", "0s")
	client := start(t, "caller", "rc://"+server.address+"?device=soft")
	expect(t, diagnosis.PacketLoss, server.address, "resent", "--slow", "100ms", client.page, server.page)
}

func TestDiagnoseAFrozenServer(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "0s")
	var pages []string
	for _, target := range []string{"rc://%s?device=soft", "tcp://%s"} {
		pages = append(pages, start(t, "caller", fmt.Sprintf(target, server.address)).page)
	}
	expect(t, diagnosis.None, "", "has 2 connections", append(pages, "--slow", "1s", server.page)...)
	if err := server.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	expect(t, diagnosis.FrozenServer, server.address, "no answer came", append(pages, server.page)...)
}

func TestDiagnoseAServerThatIsNotThere(t *testing.T) {
	t.Parallel()
	mute := must(net.Listen("tcp", "127.0.0.1:0"))
	defer mute.Close()
	expect(t, diagnosis.NoConnection, mute.Addr().String(), "", start(t, "caller", mute.Addr().String()).page)
}

func TestDiagnoseALaggingReplica(t *testing.T) {
	t.Parallel()
	a, b, slow := start(t, "server", "0s"), start(t, "server", "0s"), start(t, "server", "30ms")
	members := strings.Join([]string{a.address, b.address, slow.address}, " ")
	ofTwo, ofAll := start(t, "writer", "2 "+members), start(t, "writer", "3 "+members)
	expect(t, diagnosis.LaggingReplica, slow.address, "behind the others", ofTwo.page)
	expect(t, diagnosis.LaggingReplica, slow.address, "The handler of testsvc.Notes/Unary is slow", ofAll.page, a.page, b.page, slow.page)
}

// startJob starts a rank for each time of computing.
func startJob(t *testing.T, computes ...string) (ranks []player, pages []string) {
	var targets []string
	for range computes {
		p := prepare(t, "rank")
		ranks, pages, targets = append(ranks, p), append(pages, p.page), append(targets, p.address)
	}
	for i, p := range ranks {
		fmt.Fprintln(p.in, computes[i], i, strings.Join(targets, " "))
	}
	return ranks, pages
}

func TestDiagnoseALateRank(t *testing.T) {
	t.Parallel()
	_, pages := startJob(t, "5ms", "5ms", "50ms", "5ms")
	expect(t, diagnosis.LateRank, "rank 2", "computes for longer", pages...)
	expect(t, diagnosis.Unknown, "", "could not be read, such as rank 2", pages[:2]...)
}

func TestDiagnoseARankThatNeverComes(t *testing.T) {
	t.Parallel()
	_, pages := startJob(t, "0s", "1h", "0s")
	expect(t, diagnosis.LateRank, "rank 1", "has not entered allreduce number 2", pages...)
}

func TestDiagnoseAStoppedRank(t *testing.T) {
	t.Parallel()
	ranks, pages := startJob(t, "10ms", "10ms", "10ms")
	expect(t, diagnosis.None, "", "it is rank 0 of 3", append(pages, "--slow", "100ms")...)
	if err := ranks[0].Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	expect(t, diagnosis.DeadHost, "rank 0", "no answer came", pages...)
}

func TestDiagnoseAHealthyRun(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "0s")
	pages := []string{
		server.page, start(t, "caller", server.address).page, start(t, "reader", "tcp://"+server.address).page, start(t, "writer", "1 "+server.address).page,
	}
	expect(t, diagnosis.None, "", "has 3 connections", append(pages, "--slow", "250ms")...)
	if got := toolOutput(t, "", append([]string{"diagnose", "--slow", "250ms", "--watch", "0"}, pages...)...); !strings.HasPrefix(got, "Nothing is wrong.\n  - ") {
		t.Errorf("got %q", got)
	}
}

func TestDiagnoseTakesPagesWithCare(t *testing.T) {
	pages := map[string]string{
		"/html": "<html>", "/other": "{}", "/later": `{"format": 2}`, "/stage": `{"format": 1, "calls": [{"wait": {"stage": "x"}}]}`,
		"/escape": fmt.Sprintf(`{"format": 1, "calls": [{"method": "a\u001b[2J\nb", "wait": {"stage": "handler", "for_ns": %d}}]}`, time.Hour),
		"/odd":    `{"format": 1, "calls": [{}], "groups": [{}], "methods": [{"times_ns": {"queue": -1}}], "ranks": [{"rank": -4, "ranks": -1}, {}]}`,
	}
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if page, ok := pages[r.URL.Path]; ok {
			fmt.Fprint(w, page)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer srv.Close()
	for args, want := range map[string]string{
		srv.URL:                        "it answers 404 Not Found; mount debug.Handler",
		srv.URL + "/html":              "not a page of rpc/debug",
		srv.URL + "/other":             "not a page of rpc/debug",
		srv.URL + "/later":             "upgrade it",
		srv.URL + "/stage":             `no stage "x"`,
		srv.URL + "/escape":            "The handler of a [2J b is slow",
		srv.URL + "/odd":               "Nothing is wrong",
		srv.URL + "/odd " + srv.URL:    "1 of the 2 processes could not be",
		"rc://127.0.0.1:1":             "is not the URL of a page",
		serveNotes(t).Addr():           "and not that of the calls",
		srv.URL + "/odd --timeout 1ms": "at least 2s",
	} {
		if got := toolOutput(t, "", append([]string{"diagnose", "--watch", "0"}, strings.Fields(args)...)...); !strings.Contains(got, want) {
			t.Errorf("%s\n\tgot  %q\n\twant %q", args, got, want)
		}
	}
}
