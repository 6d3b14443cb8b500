package rpc

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
)

// One client has stopped and another waits. Handlers hold the rest of the budget.
func TestAPausedClientIsNotBlamedForHandlers(t *testing.T) {
	for name, stall := range map[string]func(s *Server, held int) (paused *serverConn){
		"requests": func(s *Server, held int) *serverConn {
			s.cfg.Budget.TryTake(testMemory)
			addStillConn(s, transports.Holdings{Wanting: true})
			s.cfg.Budget.Wait(1<<20, func() {})
			return addStillConn(s, transports.Holdings{Held: held, Awaited: held})
		},
		"replies": func(s *Server, held int) *serverConn {
			paused := addStillConn(s, transports.Holdings{})
			takeReply(paused, held)
			s.replies.TryTake(testMemory - s.replies.Used())
			go takeReply(addStillConn(s, transports.Holdings{}), 1<<20)
			return paused
		},
	} {
		for held, rounds := range map[int]time.Duration{testMemory / 4: 2, testMemory / 32: stallRounds + 1} {
			t.Run(fmt.Sprint(name, held), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					began, paused := time.Now(), stall(newStillServer(t), held)
					select {
					case <-paused.replies.closed:
					case <-time.After(time.Hour):
					}
					if took := time.Since(began); took != rounds*wardenRound {
						t.Errorf("it was ended after %v, want %v", took, rounds*wardenRound)
					}
				})
			})
		}
	}
}
