package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"
)

func TestSwitchCopiesABenchmarksPackets(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, out := io.Pipe()
	root := newRootCommand()
	root.SetOut(out)
	root.SetArgs([]string{"switch", "127.0.0.1:0", "--allow", "127.0.0.0/8"})
	go func() { out.CloseWithError(root.ExecuteContext(ctx)) }()
	lines := bufio.NewReader(printed)
	first, err := lines.ReadString('\n')
	address, ok := strings.CutPrefix(first, "switching on ")
	if !ok {
		t.Fatalf("it printed %q, %v", first, err)
	}

	if result := runGroupBench(t, "--mode switch --switch "+address); result.Mode != "switch" {
		t.Errorf("got %+v", result)
	}
	interrupt()
	last, err := io.ReadAll(lines)
	if err != nil || !strings.HasPrefix(string(last), "packets: ") || strings.Contains(string(last), " 0 copies") {
		t.Errorf("it ended with %q, %v", last, err)
	}
}

func TestMistakesAboutGroupsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"switch :4791":                                 "one interface",
		"switch 127.0.0.1":                             "missing port",
		"switch --allow 10.0.0.1":                      "--allow takes networks",
		"bench --mode switch":                          "need --replicas",
		"bench --replicas 2 --mode broadcast":          "choose from switch",
		"bench --commit 1ms":                           "need --replicas",
		"bench --replicas 2 --commit 2s":               "from 0 to 1s",
		"bench --replicas 2 --quorum 3":                "from 1 to 2",
		"bench --replicas 2 --fault pause":             "needs a --quorum below",
		"bench --replicas 2 --switch 127.0.0.1":        "host:port",
		"bench --replicas 2 --transport grpc":          "not to grpc",
		"bench --replicas 2 127.0.0.1:1":               "TARGET lists 1",
		"bench --replicas 1 --mode switch 127.0.0.1:1": "needs --switch",
	} {
		root := newRootCommand()
		root.SetArgs(strings.Fields(args))
		if err := root.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", args, err, want)
		}
	}
}
