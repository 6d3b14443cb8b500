package wavesketch

import "math"

// Accuracy compares an estimate of a curve with the exact counts.
type Accuracy struct {
	// Cosine is the similarity of the two as vectors, and Energy the smaller of their sums of squares
	// over the larger. Both are 1 at best.
	Cosine, Energy float64
	// RelativeError is the sum of the windows' errors over the sum of the exact counts.
	RelativeError float64
}

// Compare takes curves of one length. Some exact count must be above 0.
func Compare(exact, estimate []float64) (a Accuracy) {
	var product, exactEnergy, estimateEnergy, wrong, total float64
	for i, x := range exact {
		y := estimate[i]
		product, exactEnergy, estimateEnergy = product+x*y, exactEnergy+x*x, estimateEnergy+y*y
		wrong, total = wrong+math.Abs(x-y), total+x
	}
	if estimateEnergy > 0 {
		a.Cosine = product / math.Sqrt(exactEnergy*estimateEnergy)
	}
	a.Energy, a.RelativeError = min(exactEnergy, estimateEnergy)/max(exactEnergy, estimateEnergy), wrong/total
	return a
}
