package main

import (
	"net"
	"strings"
	"testing"
)

const pipeline = `parser acl 9
parser "bad header" 1
acl route 99
acl denied 1
route nat
route "no nat"
nat out
"no nat" out
`

func TestPaths(t *testing.T) {
	clean := toolOutput(t, pipeline, "paths", "-", "--json")
	if !strings.HasPrefix(clean, `{"nodes":8,"paths":4,`) || !strings.Contains(clean, `"exact":{"bits":3,`) {
		t.Errorf("got %s", clean)
	}
	for _, c := range []struct{ graph, args, want string }{
		{pipeline, "- --bits 1", "greedy                      1     0.991    89.10%"},
		{pipeline, "- --bits 1 --decode 1", "parser > acl > route > nat > out\n"},
		{pipeline, "- --decode 0b1000", "no path has the signature"},
		{pipeline, "- --decode 010", "--decode takes a number"},
		{pipeline, "- --bits 65", "from 1 to 64"},
		{"", "--bits 4", "33 nodes, and 21 paths"},
		{"a b\nb a", "-", "cycle"},
	} {
		if got := toolOutput(t, c.graph, strings.Fields("paths "+c.args)...); !strings.Contains(got, c.want) {
			t.Errorf("%s\n\tgot  %q\n\twant %q", c.args, got, c.want)
		}
	}
}

func TestSwitchSaysWhyItDrops(t *testing.T) {
	t.Parallel() // it waits for a second
	lines := watchTool(t, "switch", "127.0.0.1:0", "--why")
	conn := must(net.Dial("udp", strings.TrimSpace(strings.TrimPrefix(lines(), "switching on "))))
	defer conn.Close()
	must(conn.Write([]byte("noise")))
	if got, want := lines(), "1 dropped: RoCE > malformed or too large (the latest from "+conn.LocalAddr().String()+")\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
