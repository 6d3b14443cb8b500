//go:build !linux || !(amd64 || arm64) || noibverbs

package ibverbs

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

var errUnsupported = errors.New("this binary has no libibverbs support: " +
	"build it for linux/amd64 or linux/arm64, without the noibverbs tag")

// Choose fails in this build.
func Choose(Selector) (Port, error) { return Port{}, errUnsupported }

// Open fails in this build.
func Open(Port) (verbs.Device, error) { return nil, errUnsupported }

// List fails in this build.
func List() ([]PortInfo, error) { return nil, errUnsupported }

// Partitions is empty in this build.
func (Port) Partitions() []PKey { return nil }
