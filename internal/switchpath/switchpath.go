// Package switchpath is the graph of the decisions that the software switch makes about a packet,
// and the few of them that each packet records.
package switchpath

import (
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/pathrec"
)

// A Step is the outcome of one decision.
type Step uint8

// The steps. A packet of a sender takes one path for each receiver.
const (
	Packet Step = iota
	RoCE
	Malformed
	Trimmed
	Parsed
	UnknownQP
	KnownQP
	Stranger
	FromPeer
	Corrupt
	Intact
	Unexpected
	Data
	OutOfWindow
	New
	Resent
	ReceiverHasIt
	ReceiverLacksIt
	ReceiverSilent
	Acknowledgement
	BadSyndrome
	Premature
	Notification
	LessCongested
	Piece
	UnknownJob
	KnownJob
	NotEnrolled
	Enrolled
	WrongSlot
	Accepted
	NotCopied
	Dropped
	Steps
)

// A branch is a step that can follow, and about how often it does.
type branch struct {
	Step
	weight float64
}

var (
	notCopied = []branch{{NotCopied, 1}}
	dropped   = []branch{{Dropped, 1}}
)

var decisions = [Steps]struct {
	name string
	next []branch
}{
	Packet:          {"packet", []branch{{RoCE, 3}, {Piece, 1}}},
	RoCE:            {"RoCE", []branch{{Parsed, 1}, {Malformed, 0}, {Trimmed, 0}}},
	Malformed:       {"malformed or too large", dropped},
	Trimmed:         {"trimmed on its way", dropped},
	Parsed:          {"well formed", []branch{{KnownQP, 1}, {UnknownQP, 0}}},
	UnknownQP:       {"no route has its queue pair", dropped},
	KnownQP:         {"on a route", []branch{{FromPeer, 1}, {Stranger, 0}}},
	Stranger:        {"from another address than the route's", dropped},
	FromPeer:        {"from the route's peer", []branch{{Intact, 1}, {Corrupt, 0}}},
	Corrupt:         {"wrong checksum", dropped},
	Intact:          {"intact", []branch{{Data, 80}, {Acknowledgement, 19}, {Notification, 1}, {Unexpected, 0}}},
	Unexpected:      {"an opcode that its port does not take", dropped},
	Data:            {"data", []branch{{New, 99}, {Resent, 1}, {OutOfWindow, 0}}},
	OutOfWindow:     {"too far from what is acknowledged", dropped},
	New:             {"new", []branch{{ReceiverLacksIt, 1}}},
	Resent:          {"resent", []branch{{ReceiverLacksIt, 1}, {ReceiverHasIt, 2}}},
	ReceiverHasIt:   {"the receiver has it", notCopied},
	ReceiverLacksIt: {"the receiver lacks it", []branch{{Accepted, 1}, {ReceiverSilent, 0}}},
	ReceiverSilent:  {"the receiver has answered too little", dropped},
	Acknowledgement: {"acknowledgement", []branch{{Accepted, 1}, {BadSyndrome, 0}, {Premature, 0}}},
	BadSyndrome:     {"neither ACK nor NAK", dropped},
	Premature:       {"of a packet that was never sent", dropped},
	Notification:    {"congestion notification", []branch{{Accepted, 1}, {LessCongested, 1}}},
	LessCongested:   {"another receiver is more congested", notCopied},
	Piece:           {"piece of a vector", []branch{{KnownJob, 1}, {UnknownJob, 0}}},
	UnknownJob:      {"damaged, or of no job", dropped},
	KnownJob:        {"of a job", []branch{{Enrolled, 1}, {NotEnrolled, 0}}},
	NotEnrolled:     {"from an address that is not enrolled", dropped},
	Enrolled:        {"from a member of the job", []branch{{Accepted, 1}, {WrongSlot, 0}}},
	WrongSlot:       {"its slot has another piece", dropped},
	Accepted:        {name: "accepted"},
	NotCopied:       {name: "not copied"},
	Dropped:         {name: "dropped"},
}

func (s Step) String() string { return decisions[s].name }

// Graph returns the decisions.
func Graph() *pathrec.Graph {
	var edges []pathrec.Edge
	for _, d := range decisions {
		for _, b := range d.next {
			edges = append(edges, pathrec.Edge{From: d.name, To: b.String(), Weight: b.weight})
		}
	}
	g, err := pathrec.New(edges)
	if err != nil {
		panic(err)
	}
	return g
}

// A Recording tells all paths apart.
type Recording struct {
	pathrec.Choice
	// Masks has what a packet adds to its signature at each step.
	Masks [Steps]uint64
}

// Chosen returns what the switch records.
var Chosen = sync.OnceValue(func() *Recording {
	r := &Recording{Choice: Graph().Greedy(pathrec.MaxBits)}
	for step := range Steps {
		r.Masks[step] = r.Mask(step.String())
	}
	return r
})
