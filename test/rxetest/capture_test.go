//go:build rxe

package rxetest

import (
	"bufio"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/pcaptest"
)

// TestCapture has Wireshark and scapy judge whole runs of kvstore. It needs no guest.
func TestCapture(t *testing.T) {
	address := serveKVStore(t)
	for _, p := range []pairing{{"rc", "swift", "gbn", false}, {"rc", "swift", "irn", false}, {"ud", "swift", "irn", false}} {
		t.Run(p.transport+","+p.recovery, func(t *testing.T) {
			const size, mtu = 300_001, 4096
			file := filepath.Join(t.TempDir(), "kvstore.pcap")
			target := fmt.Sprintf("%s://%s?device=soft&cc=%s&recovery=%s", p.transport, address, p.controller, p.recovery)
			out := succeed(t, fmt.Sprintf("VERBATIM_PCAP=%s kvstore -size %d -target %s", quote(file), size, quote(target)))
			mustContain(t, out, "transport: "+p.transport+" on soft (", "recovery "+p.recovery, "intact")

			packets := pcaptest.Decode(t, file)
			if least := 2 * size / mtu; len(packets) < least {
				t.Errorf("the capture has %d packets, and the put and the get alone take %d", len(packets), least)
			}
			// Decode turns off a heuristic that bare SENDs can trip. Ours must not.
			const misread = `_ws.malformed || rpcordma`
			if out := succeed(t, fmt.Sprintf("tshark -n -Y %s -r %s 2>/dev/null", quote(misread), quote(file))); out != "" {
				t.Errorf("with its defaults, tshark misreads:\n%s", out)
			}
			if checked := pcaptest.CheckICRCs(t, file); checked != len(packets) {
				t.Errorf("scapy checked %d packets of %d", checked, len(packets))
			}
		})
	}
}

func serveKVStore(t *testing.T) (address string) {
	server := exec.CommandContext(t.Context(), build(t, "examples/kvstore"), "-serve", "127.0.0.1:0")
	server.Cancel = func() error { return server.Process.Signal(syscall.SIGTERM) }
	stdout, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // its error is the cancellation
	line, err := bufio.NewReader(stdout).ReadString('\n')
	address, ok := strings.CutPrefix(strings.TrimSpace(line), "serving on ")
	if !ok {
		t.Fatalf("kvstore said %q: %v", line, err)
	}
	return address
}
