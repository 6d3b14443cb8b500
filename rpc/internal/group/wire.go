package group

import (
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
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

	maxName = 256
	// maxEarlier bounds the earlier senders in a note.
	maxEarlier = 64
	// maxFailed bounds the failed calls that a member remembers and reports.
	maxFailed = 256
	// maxCount bounds the terms and positions that a peer names, so that they cannot wrap.
	maxCount = 1 << 62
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
	Kind noteKind `json:"kind,omitempty"`
	// ID numbers a question. Its answer has the same ID, and no Kind.
	ID    uint64 `json:"id,omitempty"`
	Error string `json:"error,omitempty"`
	// Fenced says that Error is a newer writer's doing.
	Fenced bool `json:"fenced,omitempty"`

	// These say who the sender is. Targets is a digest of those of a group without a Name. Won says
	// that a majority has promised it Term.
	Sender      uint64 `json:"sender,omitempty"`
	Member      uint64 `json:"member,omitempty"`
	Epoch       uint64 `json:"epoch,omitempty"`
	Name        string `json:"name,omitempty"`
	Targets     uint64 `json:"targets,omitempty"`
	Commutative bool   `json:"commutative,omitempty"`
	Term        uint64 `json:"term,omitempty"`
	Won         bool   `json:"won,omitempty"`

	// These say where a member stands. Known says that Position counts this sender's calls. Last
	// is the last call that it has run, and Saved says that a replica gave that. Since is the
	// position at which it was last admitted. Failed has the calls after FailedAfter whose handlers failed.
	Known       bool       `json:"known,omitempty"`
	Position    uint64     `json:"position,omitempty"`
	Last        place      `json:"last,omitzero"`
	Saved       bool       `json:"saved,omitempty"`
	Since       uint64     `json:"since,omitempty"`
	Admitted    bool       `json:"admitted,omitempty"`
	Complete    bool       `json:"complete,omitempty"`
	Stale       bool       `json:"stale,omitempty"`
	Earlier     []mark     `json:"earlier,omitempty"`
	Failed      []uint64   `json:"failed,omitempty"`
	FailedAfter uint64     `json:"failed_after,omitempty"`
	Outcomes    []outcomes `json:"outcomes,omitempty"`

	// Feed is the number of the feed that the rest are about.
	Feed     uint64         `json:"feed,omitempty"`
	Mode     mcast.Mode     `json:"mode,omitempty"`
	Terms    mcast.Terms    `json:"terms,omitzero"`
	Endpoint mcast.Endpoint `json:"endpoint,omitzero"`
	Hop      *chain.Hop     `json:"hop,omitempty"`
	Heard    bool           `json:"heard,omitempty"`
	Key      []byte         `json:"key,omitempty"`
	// OwnKey is for this member alone. Its tag is number Index of the Tags after each call.
	OwnKey []byte `json:"own_key,omitempty"`
	Index  int    `json:"index,omitempty"`
	Tags   int    `json:"tags,omitempty"`
}

type noteKind string

const (
	// These are the sender's questions, by which a member joins its group and then a feed.
	notePromised noteKind = "promised"
	noteHello    noteKind = "hello"
	noteStart    noteKind = "start"
	notePrepare  noteKind = "prepare"
	noteConnect  noteKind = "connect"
	noteHeard    noteKind = "heard"

	// These say what a member is to report to the next sender. Their answers are empty.
	noteComplete noteKind = "complete"
	noteStale    noteKind = "stale"
	noteExcused  noteKind = "excused"

	// These get no answer, nor does a member's own noteStale.
	noteEarlier noteKind = "earlier"
	noteSkip    noteKind = "skip"
	noteLeave   noteKind = "leave"
	noteFailed  noteKind = "failed"
	noteRefused noteKind = "refused"
)

// A place is a call's in the history of a group's name.
type place struct {
	Term   uint64 `json:"term,omitempty"`
	Number uint64 `json:"number,omitempty"`
}

func (p place) before(other place) bool {
	return p.Term < other.Term || p.Term == other.Term && p.Number < other.Number
}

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
	earlierFailures := 0
	for _, o := range n.Outcomes {
		earlierFailures += len(o.Failed)
	}
	if len(n.Name) > maxName || max(len(n.Earlier), len(n.Outcomes)) > maxEarlier || max(len(n.Failed), earlierFailures) > maxFailed ||
		max(n.Term, n.Position, n.Last.Term, n.Last.Number) > maxCount {
		return n, violation("a note exceeds the protocol's limits")
	}
	return n, nil
}

func violation(format string, args ...any) error {
	return fmt.Errorf("the peer broke the protocol of groups: "+format, args...)
}
