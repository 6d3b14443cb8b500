package collective_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync"

	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

// Ranks are usually processes, which call JoinEnv. Here they are goroutines.
func Example() {
	ctx := context.Background()
	var listeners []net.Listener
	var targets []string
	for range 3 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		listeners, targets = append(listeners, l), append(targets, l.Addr().String())
	}
	var ranks sync.WaitGroup
	for rank, l := range listeners {
		ranks.Go(func() {
			c, err := collective.Join(ctx, rank, targets, collective.Listener(l))
			if err != nil {
				log.Fatal(err)
			}
			defer c.Close()
			data := []float32{1, float32(rank)}
			if err := collective.AllReduce(ctx, c, data, collective.Sum); err != nil {
				log.Print(err)
			}
			fmt.Println(data)
		})
	}
	ranks.Wait()
	// Output:
	// [3 3]
	// [3 3]
	// [3 3]
}
