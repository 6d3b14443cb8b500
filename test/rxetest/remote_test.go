//go:build rxe

package rxetest

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/pcaptest"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/rxetest/internal/echo"
)

// TestReadAndWrite has rxe read and write a region on the soft device, and then the reverse,
// over a link that loses packets.
func TestReadAndWrite(t *testing.T) {
	switch side() {
	case "host":
		serveRegions(t, hostEnd)
		turn := acceptTurn(t)
		awaitTurn(t, turn)
		t.Run("FromSoft", func(t *testing.T) { readAndWrite(t, hostEnd, guestEnd) })
		passTurn(t, turn)
		return
	case "guest":
		serveRegions(t, guestEnd)
		turn := dialTurn(t)
		t.Run("FromRXE", func(t *testing.T) { readAndWrite(t, guestEnd, hostEnd) })
		passTurn(t, turn)
		awaitTurn(t, turn)
		return
	}
	file := filepath.Join(t.TempDir(), "remote.pcap")
	out := runGuest(t, again(t, "guest"), "--host", "VERBATIM_PCAP="+quote(file)+" "+again(t, "host"), "--loss", "0.01")
	mustPass(t, out, t.Name()+"/FromRXE", t.Name()+"/FromSoft")

	// A transfer that a device gives up goes on by SENDs, so only the packets show what moved it.
	pcaptest.Decode(t, file)
	for _, from := range []netip.Addr{hostIP, guestIP} {
		count := func(first, last int) int {
			filter := fmt.Sprintf("ip.src == %v && infiniband.bth.opcode >= %d && infiniband.bth.opcode <= %d", from, first, last)
			return strings.Count(succeed(t, fmt.Sprintf("tshark -n -Y %s -r %s 2>/dev/null", quote(filter), quote(file))), "\n")
		}
		sends, writes, requests, responses := count(0, 5), count(6, 10), count(12, 12), count(13, 16)
		t.Logf("from %v: %d SEND, %d WRITE, %d READ Request and %d READ Response packets", from, sends, writes, requests, responses)
		if least := regionSize / 4096; writes < least || responses < least || requests == 0 || sends > least/2 {
			t.Error("the bytes did not all go by READ and WRITE")
		}
	}
}

const regionSize = 1<<20 + 12345

func readAndWrite(t *testing.T, from, to end) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	arena, err := rpc.NewArena(2 * regionSize)
	if err != nil {
		t.Fatal(err)
	}
	defer arena.Close()
	conn, err := rpc.Dial(ctx, fmt.Sprintf("rc://%v?device=%s", netip.AddrPortFrom(to.address, echoPort), from.device))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	region, err := echo.NewRegionsClient(conn).Expose(ctx, &echo.Region{Size: regionSize})
	if err != nil {
		t.Fatal(err)
	}
	const cut = 100_003
	sent, got := arena.Bytes()[:regionSize], arena.Bytes()[regionSize:]
	copy(sent, seeded(regionSize))
	if err := conn.Remote().Write(ctx, region.Handle(), rpc.Range{Offset: regionSize - cut, Data: sent[:cut]}, rpc.Range{Data: sent[cut:]}); err != nil {
		t.Fatal(err)
	}
	if err := conn.Remote().Read(ctx, region.Handle(), rpc.Range{Data: got[:1]}, rpc.Range{Offset: 1, Data: got[1:]}); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, slices.Concat(sent[cut:], sent[:cut])) {
		t.Error("what was read is not what was written")
	}
}

type exposer struct{ arena *rpc.Arena }

func (e exposer) Expose(ctx context.Context, req echo.RegionView) (*echo.Region, error) {
	region, err := rpc.RemoteOf(ctx).Expose(e.arena.Bytes()[1:][:req.Size()], rpc.Readable|rpc.Writable)
	if err != nil {
		return nil, err
	}
	return &echo.Region{Handle: region.Handle()}, nil
}

func serveRegions(t *testing.T, on end) {
	arena, err := rpc.NewArena(regionSize + 1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = arena.Close() }) // the process is about to end
	serve(t, on, func(server *rpc.Server) { echo.RegisterRegionsServer(server, exposer{arena}) })
}
