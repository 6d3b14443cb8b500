package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
)

// transcript matches what the client prints, after a number of earlier writes.
func transcript(transport string, writes, size int) string {
	text := "transport: " + transport + ".*\n"
	for _, value := range []string{"hello", "bonjour", "hallo"} {
		writes++
		for _, verb := range []string{"put  ", "watch"} {
			text += fmt.Sprintf("%s greeting-[0-9a-f]{4} = %q, version %d\n", verb, value, writes)
		}
	}
	return text + fmt.Sprintf("get   blob = %d bytes, intact, version %d\nget   missing: NotFound\n", size, writes+1)
}

func wantOutput(t *testing.T, o options, pattern string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out strings.Builder
	if err := run(ctx, &out, o); err != nil || !regexp.MustCompile("^"+pattern+"$").MatchString(out.String()) {
		t.Errorf("got %v and\n%swant\n%s", err, &out, pattern)
	}
}

func TestBothEnds(t *testing.T) {
	want, local := `serving on 127\.0\.0\.1:\d+\n`, "shm"
	if runtime.GOOS != "linux" {
		local = "tcp"
	}
	for i, transport := range []string{local, "rc on soft", "ud on soft", "tcp"} {
		want += "\n" + transcript(transport, 4*i, 4<<20)
	}
	wantOutput(t, options{size: 4 << 20}, want)
}

func TestEndsApart(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, out := io.Pipe()
	served := make(chan error, 1)
	go func() {
		defer out.Close()
		served <- run(ctx, out, options{serve: "127.0.0.1:0"})
	}()
	line, _ := bufio.NewReader(printed).ReadString('\n')
	address := strings.TrimSpace(strings.TrimPrefix(line, "serving on"))

	wantOutput(t, options{target: "rc://" + address, device: "soft"}, transcript("rc on soft", 0, 0))
	wantOutput(t, options{target: "ud://" + address, device: "soft", size: 1}, transcript("ud on soft", 4, 1))
	wantOutput(t, options{target: "tcp://" + address, size: 1 << 20}, transcript("tcp", 8, 1<<20))
	interrupt()
	if err := <-served; err != nil {
		t.Error(err)
	}
}

func TestWrongFlags(t *testing.T) {
	for want, o := range map[string]options{
		"-size":              {size: -1},
		"exclude each other": {serve: "127.0.0.1:0", target: "127.0.0.1:0"},
		"host:port":          {target: "127.0.0.1"},
		"nosuch0":            {device: "nosuch0"},
	} {
		if err := run(t.Context(), io.Discard, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
