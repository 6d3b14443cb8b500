package main

import (
	"math"
	"math/rand/v2"
)

const (
	inputs, hidden = 4, 16
	learningRate   = 0.1
)

type sample struct {
	x [inputs]float32
	y float32
}

// makeSamples gives every process the same.
func makeSamples() []sample {
	random := rand.New(rand.NewPCG(1, 0))
	samples := make([]sample, 500)
	for i := range samples {
		s := &samples[i]
		for j := range s.x {
			s.x[j] = 2*random.Float32() - 1
		}
		s.y = s.x[0] - 2*s.x[1] + s.x[2]*s.x[3]
	}
	return samples
}

// A model has one hidden layer. Each unit has its input weights, then a bias and an output weight.
type model []float32

const bias, output, unitSize = inputs, inputs + 1, inputs + 2

// newModel gives every process the same.
func newModel() model {
	random := rand.New(rand.NewPCG(2, 0))
	m := make(model, hidden*unitSize)
	for i := range m {
		m[i] = random.Float32() - 0.5
	}
	return m
}

// miss returns how far the model is off, and the outputs of the hidden units.
func (m model) miss(s *sample) (miss float32, active [hidden]float32) {
	for u := range active {
		unit := m[u*unitSize:]
		sum := unit[bias]
		for j, x := range s.x {
			sum += unit[j] * x
		}
		active[u] = float32(math.Tanh(float64(sum)))
		miss += unit[output] * active[u]
	}
	return miss - s.y, active
}

func (m model) loss(samples []sample) (mean float32) {
	for i := range samples {
		miss, _ := m.miss(&samples[i])
		mean += miss * miss / float32(2*len(samples))
	}
	return mean
}

// gradient is a sum over the samples, so those of several ranks add up to that of all.
func (m model) gradient(samples []sample) []float32 {
	sum := make([]float32, len(m))
	for i := range samples {
		miss, active := m.miss(&samples[i])
		for u, a := range active {
			unit, back := sum[u*unitSize:], miss*m[u*unitSize+output]*(1-a*a)
			unit[output] += miss * a
			unit[bias] += back
			for j, x := range samples[i].x {
				unit[j] += back * x
			}
		}
	}
	return sum
}

func (m model) descend(gradient []float32, samples int) {
	for i, g := range gradient {
		m[i] -= learningRate * g / float32(samples)
	}
}
