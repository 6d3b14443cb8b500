package rpc

import "github.com/verbatim-rpc/verbatim/transports"

// ConnOver returns a client's connection over a transport that a test provides.
func ConnOver(transport transports.Conn) *Conn { return startConn(transport, configureDial("", nil)) }
