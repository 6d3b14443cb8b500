//go:build rxe

package rxetest

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/rxetest/internal/echo"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// TestGroups has a member on each side of a lossy link. rxe sends to both through a
// switch on the host, and then each side multicasts to the other.
func TestGroups(t *testing.T) {
	if side() == "" {
		out := runGuest(t, again(t, "guest"), "--host", again(t, "host"), "--loss", "0.01")
		mustPass(t, out, t.Name()+"/SwitchFromRXE", t.Name()+"/MulticastFromRXE", t.Name()+"/MulticastFromSoft")
		return
	}
	// The switch has the host's RoCE port, so rxe reaches the soft member over TCP.
	softMember, switchAddress := fmt.Sprintf("tcp://%s:%d", hostIP, echoPort), hostIP.String()+":4791"
	rxeMember := func(from end) string { return fmt.Sprintf("rc://%s:%d?device=%s", guestIP, echoPort, from.device) }
	if side() == "guest" {
		serveEcho(t, guestEnd)
		turn := dialTurn(t)
		t.Run("SwitchFromRXE", func(t *testing.T) {
			replicate(t, mcast.Switched, []string{rxeMember(guestEnd), softMember}, rpc.Switch(switchAddress))
		})
		passTurn(t, turn)
		awaitTurn(t, turn)
		turn = dialTurn(t)
		t.Run("MulticastFromRXE", func(t *testing.T) {
			replicate(t, mcast.Multicast, []string{fmt.Sprintf("ud://%s:%d?device=rxe0", hostIP, echoPort)})
		})
		passTurn(t, turn)
		awaitTurn(t, turn)
		return
	}
	serveEcho(t, hostEnd)
	relay, err := mcast.ListenSwitch(switchAddress, mcast.SwitchConfig{})
	if err != nil {
		t.Fatal(err)
	}
	turn := acceptTurn(t)
	awaitTurn(t, turn)
	stats := relay.Stats()
	if err := relay.Close(); err != nil || stats.Received < 5<<10 || stats.Copied < 10<<10 || stats.Spared == 0 {
		t.Errorf("the switch did not carry the calls, and repair them for one member alone: %+v, %v", stats, err)
	}
	passTurn(t, turn)
	turn = acceptTurn(t)
	awaitTurn(t, turn)
	t.Run("MulticastFromSoft", func(t *testing.T) { replicate(t, mcast.Multicast, []string{rxeMember(hostEnd), softMember}) })
	passTurn(t, turn)
}

func replicate(t *testing.T, mode mcast.Mode, members []string, opts ...rpc.GroupOption) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	g, err := rpc.DialGroup(ctx, members, append(opts, rpc.GroupMode(mode), rpc.Patience(patience))...)
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	unshared := func(s mcast.Status) bool {
		return s.Mode != mode || slices.ContainsFunc(s.Members, func(m mcast.MemberStatus) bool { return m.State != mcast.Shared })
	}
	for status := range g.Watch(ctx) { // a guest can be slow to join
		if !unshared(status) {
			break
		}
	}
	for _, size := range echoSizes {
		data := seeded(size)
		res, err := echo.NewBenchGroupClient(g).Call(ctx, &echo.Payload{Data: data})
		status := g.Status()
		if err != nil || unshared(status) {
			t.Fatalf("%d bytes: %v; the group is %+v", size, err, status)
		}
		for _, m := range res.Members() {
			if !bytes.Equal(m.Reply.Data(), data) {
				t.Errorf("%d bytes came back changed from %s", size, m.Target)
			}
		}
	}
	if feed := g.Status().Feed; mode == mcast.Multicast && feed.Retransmissions == 0 {
		t.Errorf("nothing was repaired: %+v", feed)
	}
}
