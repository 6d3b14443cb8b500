package group

import (
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A connection has two streams, so that notes do not wait behind calls. These names open them,
// and no service's method has one. See docs/wire-groups.md.
const (
	NotesMethod = "group:notes"
	CallsMethod = "group:calls"
)

const (
	// prefixSize bytes start a call, on a connection and on a feed.
	prefixSize = 16

	// A call goes on a feed only while every member has less than feedWindow of them
	// unanswered. Each counts as callCost more than its size.
	feedWindow = 16 << 20
	callCost   = 1 << 10
	// probeSize is that of the body of a feed's first message, whose number is 0.
	probeSize = 12 << 10
)

var le = binary.LittleEndian

// A prefix numbers a call, and frames it.
type prefix struct {
	number       uint64
	body, header int
}

func (p prefix) put(b []byte) {
	le.PutUint64(b, p.number)
	le.PutUint32(b[8:], uint32(p.body))
	le.PutUint32(b[12:], uint32(p.header))
}

func parsePrefix(b []byte) prefix {
	return prefix{le.Uint64(b), int(le.Uint32(b[8:])), int(le.Uint32(b[12:]))}
}

func (p prefix) cost() int64 { return int64(p.header + p.body + callCost) }

// A note is a message about the connection or a feed, as JSON in a header. Unknown keys
// and kinds are ignored.
type note struct {
	Kind noteKind `json:"kind"`
	// Hello has these.
	Sender uint64 `json:"sender,omitempty"`
	Member uint64 `json:"member,omitempty"`
	Epoch  uint64 `json:"epoch,omitempty"`
	First  uint64 `json:"first,omitempty"`
	// Name asks the member to keep its position. Since is the first of the calls that it has
	// been given without a gap, and Stale says that it is stale.
	Name  uint64 `json:"name,omitempty"`
	Since uint64 `json:"since,omitempty"`
	Stale bool   `json:"stale,omitempty"`

	// A member's report has these, and Epoch. Hello may have them too, and skip has Position.
	Known    bool   `json:"known,omitempty"`
	Position uint64 `json:"position,omitempty"`
	Earlier  []mark `json:"earlier,omitempty"`

	// Feed numbers the feed, or the trial, that any other note is about.
	Feed     uint64         `json:"feed,omitempty"`
	Mode     mcast.Mode     `json:"mode,omitempty"`
	Terms    mcast.Terms    `json:"terms,omitzero"`
	Endpoint mcast.Endpoint `json:"endpoint,omitzero"`
	Key      []byte         `json:"key,omitempty"`
	// OwnKey is for this member alone. Its tag is number Index of the Tags after each call.
	OwnKey []byte `json:"own_key,omitempty"`
	Index  int    `json:"index,omitempty"`
	Tags   int    `json:"tags,omitempty"`
	Error  string `json:"error,omitempty"`
}

type noteKind string

// The sender starts with two hellos. For a feed, it has each member prepare, which makes
// an offer; then connect, which is ready; then it sends a probe, which is heard.
const (
	noteHello   noteKind = "hello"
	notePrepare noteKind = "prepare"
	noteOffer   noteKind = "offer"
	noteConnect noteKind = "connect"
	noteReady   noteKind = "ready"
	noteHeard   noteKind = "heard"
	noteLeave   noteKind = "leave"
	noteFailed  noteKind = "failed"
	// A member answers the first hello with its position, and a trial with tried. It ends its
	// streams with refused.
	notePosition noteKind = "position"
	noteStale    noteKind = "stale"
	noteSkip     noteKind = "skip"
	noteRefused  noteKind = "refused"
	noteTrial    noteKind = "trial"
	noteTried    noteKind = "tried"
)

func (n note) message() *core.Message {
	const longest = 1 << 10
	n.Error = n.Error[:min(len(n.Error), longest)]
	m := core.NewMessage()
	m.Header, _ = json.Marshal(n) // it holds nothing that can fail
	return m
}

func parseNote(header []byte) (n note, err error) {
	if err := json.Unmarshal(header, &n); err != nil {
		return n, violation("a note is malformed: %v", err)
	}
	return n, nil
}

func violation(format string, args ...any) error {
	return fmt.Errorf("the peer broke the protocol of groups: "+format, args...)
}
