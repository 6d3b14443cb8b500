package rdma

import (
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/internal/driver"
	"github.com/verbatim-rpc/verbatim/internal/mux"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// MaxTimeout caps the backoff of a software sender's retransmission timer.
const MaxTimeout = 250 * time.Millisecond

// A Protocol is a transport over verbs.
type Protocol interface {
	Name() string
	// Abilities says what the protocol can do between two kinds of device. The
	// answer must not depend on their order.
	Abilities(a, b Kind) Abilities
	// NewLink prepares one end of a connection. It is not called under the
	// driver's lock, and uses do for what needs that.
	NewLink(hub *Hub, do func(func())) (Link, error)
}

// Protocols has those that are linked in, by name.
var Protocols = map[string]Protocol{}

// A Link is one end of a connection. It is used under the driver's lock.
type Link interface {
	driver.Link
	// Open takes the link's Mux and its queue pairs, and describes them. After
	// an error here or in Connect, Fail is called.
	Open(m *mux.Mux, plan Plan, stalled func(now cc.Time, cause string)) (Offer, error)
	// Connect checks the peer's offer, and readies the link for traffic.
	Connect(Agreement) error
}

// Kind is what matters of a device when choosing a controller and a scheme.
type Kind struct {
	Soft       bool `json:"soft,omitempty"`
	InfiniBand bool `json:"infiniband,omitempty"`
}

// Abilities are what a connection can offer to controllers and schemes.
type Abilities struct {
	Signals             cc.Signals
	Selective, Trimming bool
	// Controller and Recovery name the defaults.
	Controller, Recovery string
	// Setting names the transport and the devices, for errors.
	Setting string
}

// A Plan is a controller and a recovery scheme that can work on a connection.
type Plan struct {
	Algorithm cc.Algorithm
	Params    cc.Params
	Scheme    recovery.Scheme
}

// NewController makes the controller of one flow.
func (p Plan) NewController(path cc.Path) (cc.Controller, error) {
	return p.Algorithm.New(path, p.Params)
}

// Flow describes one flow of a soft RC queue pair, with a controller of its own.
func (p Plan) Flow(path cc.Path, softPeer bool) (verbs.Flow, error) {
	controller, err := p.NewController(path)
	return verbs.Flow{
		Controller: controller, Recovery: p.Scheme, Echo: p.Algorithm.Needs&cc.SignalECN != 0, Path: path, SoftPeer: softPeer,
	}, err
}

// Plan resolves a choice, or says why it cannot work. Empty names are defaults.
func (a Abilities) Plan(controller string, params cc.Params, scheme string) (plan Plan, err error) {
	if controller == "" {
		controller = a.Controller
	}
	if scheme == "" {
		scheme = a.Recovery
	}
	plan.Params = params
	if plan.Algorithm, err = cc.Lookup(controller); err != nil {
		return plan, err
	}
	if plan.Scheme, err = recovery.Lookup(scheme); err != nil {
		return plan, err
	}
	switch missing := plan.Algorithm.Needs &^ a.Signals; {
	case missing != 0:
		return plan, fmt.Errorf("the controller %s needs %v, which %s does not show; choose one that needs only %v",
			controller, missing, a.Setting, a.Signals)
	case plan.Scheme.Selective && !a.Selective:
		return plan, fmt.Errorf("the recovery scheme %s needs a receiver that keeps packets which come out of order, "+
			"and %s has none; choose gbn, or the transport ud", scheme, a.Setting)
	case plan.Scheme.Trimming && !a.Trimming:
		return plan, fmt.Errorf("the recovery scheme %s needs trimmed packets, which %s drops; choose irn, or the soft device at both ends",
			scheme, a.Setting)
	}
	return plan, nil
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
	// Credits is how many records, of RecordSize bytes, this end has room for.
	Credits    int `json:"credits"`
	RecordSize int `json:"record_size,omitempty"`
	// ChunkSize is the largest chunk that this end takes. The smaller one holds.
	ChunkSize int `json:"chunk_size"`
}

// An Agreement is what a link needs to know of its peer.
type Agreement struct {
	Offer   Offer
	Address verbs.Address
	Kind    Kind
	Class   verbs.Class
	Path    cc.Path
}
