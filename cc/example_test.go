package cc_test

import (
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A controller reads no clock, so a test can tell it any story.
func ExampleLookup() {
	swift, err := cc.Lookup("swift")
	if err != nil {
		log.Fatal(err)
	}
	path := cc.Path{MTU: 1000, RTT: time.Millisecond, MaxWindow: 1 << 20}
	controller, err := swift.New(path, cc.Params{"initial_window": "10pkt"})
	if err != nil {
		log.Fatal(err)
	}

	sent := cc.Time(time.Second)
	now := sent.Add(100 * time.Microsecond)
	controller.OnAck(cc.Ack{Now: now, SentAt: sent, RTT: now.Sub(sent), Bytes: 10_000, InFlight: 10_000, Limited: true})
	window, _ := controller.Limit(now)
	fmt.Println("after a quick round trip:", window)

	controller.OnCongestion(cc.Signal{Now: now, Kind: cc.Timeout, SentAt: now, Bytes: 1000})
	window, _ = controller.Limit(now)
	fmt.Println("after a timeout:", window)
	// Output:
	// after a quick round trip: 20000
	// after a timeout: 10000
}

// steady sends at one rate, whatever happens.
type steady struct{ path cc.Path }

func (steady) OnAck(cc.Ack)           {}
func (steady) OnCongestion(cc.Signal) {}

func (s steady) Limit(cc.Time) (cc.Bytes, cc.Rate) { return s.path.MaxWindow, 100e6 }

// Once both ends have run this, a target can say cc=steady.
func ExampleRegister() {
	cc.Register(cc.Algorithm{Name: "steady", New: func(path cc.Path, params cc.Params) (cc.Controller, error) {
		if len(params) > 0 {
			return nil, errors.New("steady has no parameters")
		}
		return steady{path}, nil
	}})

	algorithm, _ := cc.Lookup("steady")
	_, err := algorithm.New(cc.Path{MTU: 1000, MaxWindow: 1 << 20}, cc.Params{"rate": "1Gbps"})
	fmt.Println(err)
	// Output: steady has no parameters
}
