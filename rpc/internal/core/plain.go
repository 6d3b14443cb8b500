package core

import (
	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A plainLink makes a Poller of a Link that has goroutines of its own. It is never lent
// memory, so it has none to let go of.
type plainLink struct{ transports.Link }

func (l plainLink) Flush()                   { l.Wake() }
func (l plainLink) Defer()                   { l.Wake() }
func (plainLink) Signal(ready chan struct{}) { channel.Signal(ready) }
func (plainLink) Run(job transports.Job)     { go job.Run() }
func (plainLink) Do(f func())                { f() }
func (plainLink) Detach(uint64, bool)        {}
func (plainLink) Divert(uint64)              {}
func (plainLink) Alloc(n int) *mem.Buffer    { return mem.Get(n) }

func (l plainLink) Wait(ready chan struct{}, cancel <-chan struct{}, flush bool) bool {
	if flush {
		l.Wake()
	}
	select {
	case <-ready:
		return true
	case <-cancel:
		return false
	}
}
