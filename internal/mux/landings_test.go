package mux

import (
	"runtime"
	"testing"
	"weak"

	"github.com/verbatim-rpc/verbatim/transports"
)

func TestAnAbandonedMessageIsNotKept(t *testing.T) {
	client, server := newEnd(t, false, transports.Options{}), newEnd(t, true, transports.Options{})
	client.put(1, transports.Open, 2*EagerLimit) // it leaves a spare for the next
	settle(t, client, server)

	server.feed(t, announce(2, 2*EagerLimit))
	landing, _ := server.NextLanding()
	body := weak.Make(&landing.Into[0])
	server.Grant()
	server.Reset(2)
	if err := server.Landed(0); err != nil {
		t.Fatal(err)
	}
	if runtime.GC(); body.Value() != nil {
		t.Error("the connection still holds its memory")
	}
}
