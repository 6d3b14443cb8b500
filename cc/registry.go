package cc

import "github.com/verbatim-rpc/verbatim/internal/registry"

// Default names the controller of connections that choose none.
const Default = "adaptive"

// Params set a controller's parameters by name. In a target they are written
// cc.NAME=VALUE.
type Params map[string]string

// An Algorithm is a named kind of controller.
type Algorithm struct {
	Name string
	// Needs are the signals that it cannot work without. A connection whose
	// path does not show them all is refused.
	Needs Signals
	// New makes the controller of one flow. A server calls it with a client's
	// params, so it must refuse unknown names and senseless values.
	New func(Path, Params) (Controller, error)
}

var algorithms = registry.Registry[Algorithm]{Kind: "congestion controller"}

// Register makes an algorithm available to connections. It panics if the name
// is taken. The algorithm gains the parameter reserve: see [Reserved].
func Register(a Algorithm) {
	a.New = reservable(a)
	algorithms.Add(a.Name, a)
}

// Lookup finds a registered algorithm.
func Lookup(name string) (Algorithm, error) { return algorithms.Lookup(name) }

// Names lists the registered algorithms in order.
func Names() []string { return algorithms.Names() }
