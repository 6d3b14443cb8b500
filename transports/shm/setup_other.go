//go:build !linux

package shm

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/transports"
)

var errSystem = errors.New("shm needs Linux; choose tcp")

func dial(*transports.Setup) (transports.Link, error)   { return nil, errSystem }
func accept(*transports.Setup) (transports.Link, error) { return nil, errSystem }
