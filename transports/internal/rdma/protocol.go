package rdma

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// MaxTimeout caps the backoff of a software sender's retransmission timer.
const MaxTimeout = 250 * time.Millisecond

// hardwareTimeout is for a device that can retry for ever. A NIC takes a longer one.
const hardwareTimeout = 130 * time.Millisecond

// PSNSpace bounds packet numbers on RC, and those of queue pairs.
const PSNSpace = 1 << 24

// A Protocol is a transport over verbs.
type Protocol interface {
	Name() string
	// Abilities says what the protocol can do between two kinds of device. The
	// answer must not depend on their order.
	Abilities(a, b Kind) Abilities
	// NewLink prepares one end of a connection whose round trip is about rtt. It is not
	// called under the driver's lock, and the link uses do for what needs that.
	NewLink(adapter *Adapter, rtt time.Duration, do func(func())) (Link, error)
}

// Protocols has those that are linked in, by name.
var Protocols = map[string]Protocol{}

// Events are how a link tells of trouble.
type Events struct {
	// Stalled is called at each timeout of a flow that has long made no progress.
	Stalled func(now cc.Time, cause string)
	// Broken asks for the steps of a [Resumer], and reports whether they will follow.
	Broken func() bool
	// Closed is called once, after Fail, in place of the endpoint's.
	Closed func(cause error)
}

// A Link is one end of a connection. Except for Connect, it is used under the driver's lock.
type Link interface {
	driver.Port
	// Open takes the link's queue pairs, and describes them. After an error here or in
	// Connect, Fail is called. An endpoint must be attached before either.
	Open(Plan, Events) (Offer, error)
	// Connect checks the peer's offer, and readies the link for traffic.
	Connect(Agreement) error
}

// Kind is what matters of a device when choosing a controller and a scheme.
type Kind struct {
	Soft       bool `json:"soft,omitempty"`
	InfiniBand bool `json:"infiniband,omitempty"`
}

// An Offer describes one end of a connection to the other. Each protocol uses
// the fields that it needs.
type Offer struct {
	QPs []verbs.QPN `json:"qps"` //nolint:revive // queue pairs, not queries per second
	// PSN is that of the first packet which this end sends.
	PSN uint32 `json:"psn,omitempty"`
	// Session and Epoch name this end among those that share its queue pair.
	Session uint32 `json:"session,omitempty"`
	Epoch   uint32 `json:"epoch,omitempty"`
	// Credits is how many records, of RecordSize bytes, this end has room for. On rc a soft
	// device has none, since it finds room as they arrive.
	Credits    int `json:"credits,omitempty"`
	RecordSize int `json:"record_size,omitempty"`
	// ChunkSize is the largest chunk that this end takes. The smaller one holds.
	ChunkSize int `json:"chunk_size"`
	// Resumes says that this end's device may break its queue pairs, after which both ends resume.
	Resumes bool `json:"resumes,omitempty"`
}

// An Agreement is what a link needs to know of its peer.
type Agreement struct {
	Offer   Offer
	Address verbs.Address
	Kind    Kind
	Class   verbs.Class
	Path    cc.Path
	// Backlog is that of the peer's device, and PeerTimeout is as in transports.Options.
	Backlog     cc.Bytes
	PeerTimeout time.Duration
}

// Connection describes an RC queue pair's, but for its numbers. Peers share receives, so one may
// have to wait for them. When to give up on a silent peer is for others to say.
func (a Agreement) Connection(own *Adapter, plan Plan) (c verbs.Connection, err error) {
	c = verbs.Connection{
		Remote: a.Address, MTU: int(a.Path.MTU), Class: a.Class,
		Timeout: hardwareTimeout, Outage: a.PeerTimeout, Retries: verbs.Forever, RNRRetries: verbs.Forever,
	}
	if own.Info.Soft {
		c.Timeout = MaxTimeout
		c.Flow, err = plan.To(a.Address).Flow(a.Path, a.Kind.Soft)
	}
	return c, err
}
