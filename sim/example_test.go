package sim_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/verbatim-rpc/verbatim/sim"
)

func defaults(name string) sim.Config {
	scenario, err := sim.LookupScenario(name)
	if err != nil {
		log.Fatal(err)
	}
	return scenario.Defaults()
}

// Without a controller, four senders fill the switch until PFC pauses them.
func ExampleRun() {
	cfg := defaults("incast")
	cfg.Duration = time.Millisecond
	for _, cfg.Controller = range []string{"none", "hpcc"} {
		result, err := sim.Run(context.Background(), cfg, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: paused %t, queue under 10 KB %t\n", cfg.Controller, result.Pauses > 0, result.QueueMean < 10e3)
	}
	// Output:
	// none: paused true, queue under 10 KB false
	// hpcc: paused false, queue under 10 KB true
}

func ExampleLoadWorkload() {
	sizes, err := sim.LoadWorkload("small", sim.Layout{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(sizes.Mean(), "bytes")
	// Output: 6064 bytes
}

func ExampleCheckDeadlock() {
	cfg := defaults("load")
	cfg.Topology, cfg.Routing = "dragonfly", "d3r"
	for _, cfg.Lanes = range []int{1, 2} {
		verdict, err := sim.CheckDeadlock(context.Background(), cfg)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("lanes %d: free of deadlock %t\n", cfg.Lanes, verdict.DeadlockFree)
	}
	// Output:
	// lanes 1: free of deadlock false
	// lanes 2: free of deadlock true
}
