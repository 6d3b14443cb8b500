package forecast

import (
	"errors"
	"fmt"
)

const (
	// Activations, weights and gradients have 16 bits.
	valueSize = 2
	// Adam reads and writes a weight and two moments of 32 bits, reads a gradient and writes a weight of 16.
	optimizerBytes = 2*3*4 + 2*valueSize
)

// A Model is a dense transformer, and how it is spread over ranks. Tensor-parallel ranks are
// neighbours, data-parallel ones come next, and pipeline stages are furthest apart.
type Model struct {
	Layers, Hidden, Sequence int
	// Each data-parallel replica takes Microbatches of Batch sequences in a step.
	Batch, Microbatches    int
	Tensor, Pipeline, Data int
}

// Ranks is how many it takes.
func (m Model) Ranks() int { return m.Tensor * m.Pipeline * m.Data }

// Graph lists the operators of the first rank of each stage, since the others do the same.
// A stage alternates between one forward and one backward pass, after a warm-up.
func (m Model) Graph() (*Graph, error) {
	const most = 1 << 20
	counts := []int{m.Layers, m.Hidden, m.Sequence, m.Batch, m.Microbatches, m.Tensor, m.Pipeline, m.Data}
	for i, flag := range []string{"layers", "hidden", "sequence", "batch", "microbatches", "tensor", "pipeline", "data"} {
		if counts[i] < 1 || counts[i] > most {
			return nil, fmt.Errorf("--%s must be from 1 to %d, not %d", flag, most, counts[i])
		}
	}
	switch {
	case m.Layers%m.Pipeline != 0:
		return nil, errors.New("--layers must be a multiple of --pipeline")
	case m.Ranks() > maxRank:
		return nil, fmt.Errorf("--tensor, --pipeline and --data make over %d ranks", maxRank)
	case 8*m.Layers*(m.Microbatches+1) > maxEvents:
		return nil, fmt.Errorf("--layers times --microbatches must be under %d", maxEvents/8)
	}
	b := &builder{Model: m, awaited: map[string]int{}}
	for stage := range m.Pipeline {
		b.addStage(stage)
	}
	for i, op := range b.Operators {
		if waiting, ok := b.awaited[op.Name]; ok {
			b.Operators[waiting].inputs = append(b.Operators[waiting].inputs, i)
		}
	}
	return &b.Graph, nil
}

type builder struct {
	Model
	Graph
	// The stage that is being added is shown as rank. Its next operator comes after previous.
	stage, rank int
	previous    []int
	// awaited has the operator that waits for each send, by the name of that.
	awaited map[string]int
}

func (b *builder) addStage(stage int) {
	b.stage, b.rank, b.previous = stage, stage*b.Tensor*b.Data, nil
	warmUp := min(b.Pipeline-1-stage, b.Microbatches)
	for i := range b.Microbatches + warmUp {
		if i < b.Microbatches {
			b.addPass("forward", i, 1)
		}
		if i >= warmUp {
			b.addPass("backward", i-warmUp, -1)
		}
	}
	// Any sooner, the gradients would hold up the last backward pass, which the stages before wait for.
	weights := b.layerWeights() * float64(b.Layers/b.Pipeline)
	if b.Data > 1 {
		b.chain(Operator{Name: "gradients", Kind: AllReduce, Bytes: weights * valueSize, members: b.every(b.Tensor, b.Data)})
	}
	b.chain(Operator{Name: "optimizer", Kind: Compute, Memory: optimizerBytes * weights})
}

// layerWeights counts those of one layer at one rank.
func (b *builder) layerWeights() float64 {
	return 12 * float64(b.Hidden) * float64(b.Hidden) / float64(b.Tensor)
}

// addPass takes a microbatch through the stage's layers, toward the next stage or the one before.
func (b *builder) addPass(pass string, microbatch, direction int) {
	sendName := func(from int) string { return fmt.Sprintf("%s %d from stage %d", pass, microbatch, from) }
	b.awaited[sendName(b.stage-direction)] = len(b.Operators)

	h, s, layers := float64(b.Hidden), float64(b.Sequence), b.Layers/b.Pipeline
	tokens, cost := float64(b.Batch)*s, 1.0
	if direction < 0 {
		cost = 2 // for the gradients of both inputs and weights
	}
	parts := []struct {
		name           string
		flops, weights float64
	}{{"attention", tokens * (8*h*h + 4*s*h), 1.0 / 3}, {"mlp", tokens * 16 * h * h, 2.0 / 3}}
	for i := range 2 * layers {
		if direction < 0 {
			i = 2*layers - 1 - i
		}
		part, layer := parts[i%2], b.stage*layers+i/2
		b.chain(Operator{
			Name: fmt.Sprintf("%s %d: %s %d", pass, microbatch, part.name, layer), Kind: Compute,
			Flops: cost * part.flops / float64(b.Tensor), Memory: cost * part.weights * b.layerWeights() * valueSize,
		})
		if b.Tensor > 1 {
			b.chain(Operator{Name: "activations", Kind: AllReduce, Bytes: tokens * h * valueSize, members: b.every(1, b.Tensor)})
		}
	}
	if next := b.stage + direction; 0 <= next && next < b.Pipeline {
		other := next * b.Tensor * b.Data
		b.add(Operator{
			Name: sendName(b.stage), Kind: Send, Bytes: tokens * h * valueSize / float64(b.Tensor), members: group{2, min(b.rank, other), max(b.rank, other)},
		})
	}
}

// every is a group of ranks from this one on.
func (b *builder) every(stride, size int) group { return group{size, b.rank, b.rank + (size-1)*stride} }

func (b *builder) add(op Operator) int {
	op.Ranks, op.inputs = []int{b.rank}, b.previous[:len(b.previous):len(b.previous)]
	b.Operators = append(b.Operators, op)
	return len(b.Operators) - 1
}

// chain adds an operator that the next one waits for.
func (b *builder) chain(op Operator) { b.previous = []int{b.add(op)} }
