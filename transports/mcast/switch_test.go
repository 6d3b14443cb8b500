package mcast

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
)

func TestASwitchRefusesBadRoutes(t *testing.T) {
	s, err := ListenSwitch("127.0.0.1:0", SwitchConfig{Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/30")}})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	const open = `{"switch":1,"leaves":1} {"sender":{"address":"127.0.0.1:9","qp":1},"receivers":`
	for request, want := range map[string]string{
		"GET / HTTP/1.1\r\n":                  "no message of a switch",
		`{"switch":1,"leaves":100000}`:        "chain several",
		`{"switch":1}`:                        "not 0",
		open + `[]}`:                          "to 1 receivers",
		open + `[{"address":"127.0.0.9:9"}]}`: "none of the networks",
		open + `[{"address":"127.0.0.1:0"}]}`: "no queue pair",
	} {
		conn, err := net.Dial("tcp", s.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.WriteString(conn, request)
		answer, readErr := io.ReadAll(conn)
		if err := errors.Join(err, readErr, conn.Close()); err != nil || !strings.Contains(string(answer), want) {
			t.Errorf("%s gave %s, %v", request, answer, err)
		}
	}
	if _, err := ListenSwitch(":0", SwitchConfig{}); err == nil || !strings.Contains(err.Error(), "one interface") {
		t.Errorf("a wildcard address gave %v", err)
	}
}
