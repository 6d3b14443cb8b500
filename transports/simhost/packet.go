package simhost

import (
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

const (
	// HeaderSize is what standard RoCEv2 adds to a payload.
	HeaderSize = roce.BTHSize + roce.ICRCSize
	// AckSize is that of a standard acknowledgement.
	AckSize = HeaderSize + roce.AETHSize
)

// A Hop is what a switch's port tells a packet that asks for telemetry.
type Hop roce.Hop

// WantsTelemetry reports whether a packet has room for hops.
func WantsTelemetry(packet []byte) bool { return roce.Telemetry(packet) != nil }

// RecordHop adds a hop to a packet that wants telemetry.
func RecordHop(packet []byte, h Hop) { roce.RecordHop(packet, roce.Hop(h)) }

// Trim cuts a packet's payload off, as a full switch does, if its sender allows that.
func Trim(packet []byte) ([]byte, bool) { return roce.Trim(packet) }
