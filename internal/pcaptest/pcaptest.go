// Package pcaptest has Wireshark and scapy judge a capture of RoCEv2 traffic on
// port 4791. A test that lacks them skips, as [testutil.Skipf] describes.
package pcaptest

import (
	"bytes"
	_ "embed"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// A Packet is what Wireshark read.
type Packet struct {
	IPv6   bool
	Opcode uint8
	DestQP uint32
	PSN    uint32
	// Syndrome is that of a standard acknowledgement.
	Syndrome uint8
}

// The fields that Decode asks for, in order.
const (
	fieldProtocols = iota
	fieldMalformed
	fieldSeverity
	fieldMessage
	fieldOpcode
	fieldDestQP
	fieldPSN
	fieldSyndrome
)

var fields = []string{
	"frame.protocols", "_ws.malformed", "_ws.expert.severity", "_ws.expert.message",
	"infiniband.bth.opcode", "infiniband.bth.destqp", "infiniband.bth.psn", "infiniband.aeth.syndrome",
}

// warning is PI_WARN, the least of Wireshark's severities that fails a test.
const warning = 0x600000

// Decode returns the packets of a capture. The test fails if there are none, or
// if tshark finds one malformed, not RoCEv2, or with a wrong IP or UDP checksum.
func Decode(t testing.TB, path string) []Packet {
	t.Helper()
	args := []string{
		"-n", "-r", path, "-T", "fields", "-E", "occurrence=a", "-E", "aggregator=,",
		"-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE",
		// Wireshark 4.0 tries each payload as NFS's RPC over RDMA, and calls any of
		// 12 bytes or less malformed.
		"--disable-protocol", "rpcordma",
		// An ephemeral source port may be one that Wireshark knows for something else.
		"-d", "udp.port==1024-65535,infiniband",
	}
	for _, field := range fields {
		args = append(args, "-e", field)
	}
	var packets []Packet
	for line := range strings.Lines(run(t, testutil.Program(t, "tshark", "tshark"), args...)) {
		values := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(values) != len(fields) || values[fieldMalformed] != "" || values[fieldOpcode] == "" ||
			largest(values[fieldSeverity]) >= warning {
			t.Fatalf("tshark objects to packet %d of %s: %q", len(packets)+1, path, values)
		}
		packets = append(packets, Packet{
			IPv6:   strings.Contains(values[fieldProtocols], "ipv6:udp:infiniband"),
			Opcode: uint8(largest(values[fieldOpcode])), DestQP: largest(values[fieldDestQP]),
			PSN: largest(values[fieldPSN]), Syndrome: uint8(largest(values[fieldSyndrome])),
		})
	}
	if len(packets) == 0 {
		t.Fatalf("%s holds no packet", path)
	}
	return packets
}

// largest reads a field's list of numbers, and gives 0 for none.
func largest(list string) (n uint32) {
	for value := range strings.SplitSeq(list, ",") {
		if v, err := strconv.ParseUint(value, 0, 32); err == nil {
			n = max(n, uint32(v))
		}
	}
	return n
}

//go:embed icrc.py
var icrcScript string

// python is the interpreter for which Debian installs scapy.
const python = "/usr/bin/python3"

// CheckICRCs returns the number of packets in a capture, other than trimmed
// ones. The test fails if there are none, or scapy computes another ICRC for one.
func CheckICRCs(t testing.TB, path string) int {
	t.Helper()
	if exec.Command(python, "-c", "import scapy").Run() != nil {
		testutil.Skipf(t, "scapy is missing: install python3-scapy")
	}
	out := run(t, python, "-c", icrcScript, path)
	n, err := strconv.Atoi(strings.TrimSpace(out))
	if err != nil || n == 0 {
		t.Fatalf("scapy checked no packet of %s: %s", path, out)
	}
	return n
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, &stderr)
	}
	return string(out)
}
