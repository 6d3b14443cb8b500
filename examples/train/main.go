// Train fits a small neural network to made-up data, which the ranks of a job share out. Rank 0
// then trains alone, and checks that the result is the same within rounding.
//
//	go build ./examples/train && mpirun -n 4 ./train
//
// srun and torchrun start it too. Without a launcher it is the only rank.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

func main() {
	log.SetFlags(0)
	steps := flag.Int("steps", 200, "steps of gradient descent")
	limit := flag.Duration("timeout", 5*time.Minute, "the time in which to join and train")
	switchAt := flag.String("switch", "", "the `address` of a verbatim switch that adds the gradients")
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), *limit)
	err := run(ctx, *steps, os.Stdout, collective.Switch(*switchAt))
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, steps int, out io.Writer, opts ...collective.Option) error {
	c, err := collective.JoinEnv(ctx, opts...)
	if errors.Is(err, collective.ErrNoLauncher) {
		c, err = collective.Join(ctx, 0, []string{"127.0.0.1:0"}, opts...)
	}
	if err != nil {
		return err
	}
	defer c.Close()

	samples := makeSamples()
	own := collective.Part(c, samples, c.Rank())
	together := newModel()
	for range steps {
		gradient := together.gradient(own)
		if err := collective.AllReduce(ctx, c, gradient, collective.Sum); err != nil {
			return err
		}
		together.descend(gradient, len(samples))
	}
	if c.Rank() != 0 {
		return nil
	}

	alone, difference := newModel(), 0.0
	for range steps {
		alone.descend(alone.gradient(samples), len(samples))
	}
	for i := range alone {
		difference = max(difference, math.Abs(float64(alone[i]-together[i])))
	}
	fmt.Fprintf(out, "%d ranks, %d steps: the loss fell from %.4f to %.4f\n", c.Size(), steps, newModel().loss(samples), together.loss(samples))
	fmt.Fprintf(out, "the weights differ from those of one process by at most %.1g\n", difference)
	if !(difference < 1e-4) {
		return errors.New("that is more than rounding explains")
	}
	return nil
}
