package packettest

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/pcaptest"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A verdict catches the failure of a check.
type verdict struct {
	testing.TB
	failure, skip string
}

func (v *verdict) Fatalf(format string, args ...any) {
	v.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (v *verdict) Skipf(format string, args ...any) {
	v.skip = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestJudgesObject(t *testing.T) {
	unsealed := append(roce.BTH{Opcode: roce.SendOnly, DestQP: 0x100}.Append(nil), make([]byte, 32)...)
	cutShort := append(roce.BTH{Opcode: roce.Acknowledge, DestQP: 0x100}.Append(nil), 0, 0)
	host, path := vnet.New(1).AddHost(vnet.Link{}), filepath.Join(t.TempDir(), "bad.pcap")
	wire, err := softroce.Capture(host, path)
	if err != nil {
		t.Fatal(err)
	}
	defer wire.Close()
	for _, packet := range [][]byte{unsealed, cutShort} {
		batch := softroce.Batch{To: host.Addr(), Pieces: [][]byte{packet}, Segment: len(packet), Size: len(packet)}
		if err := wire.Send(0, &batch); err != nil {
			t.Fatal(err)
		}
	}

	for want, check := range map[string]func(testing.TB){
		"tshark objects to packet 2":      func(t testing.TB) { pcaptest.Decode(t, path) },
		"packet 1 has the ICRC 00000000,": func(t testing.TB) { pcaptest.CheckICRCs(t, path) },
	} {
		v, done := &verdict{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			check(v)
		}()
		<-done
		if v.skip != "" {
			testutil.Skipf(t, "%s", v.skip)
		}
		if !strings.Contains(v.failure, want) {
			t.Errorf("the check failed with %q, want %q", v.failure, want)
		}
	}
}
