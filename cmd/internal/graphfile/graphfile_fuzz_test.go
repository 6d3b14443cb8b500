package graphfile

import (
	"math"
	"strings"
	"testing"
)

// FuzzGraphFile checks that a graph has a path and a finite entropy, and is the same with Windows' line ends.
func FuzzGraphFile(f *testing.F) {
	f.Add("a b 3\na -> \"c d\" 25% # why\nb e\n")
	f.Add("\ufeffFrom;To;Weight\ra;b;0\ra;c;1e3\r")
	f.Add("title;\nto;from;weight\nb;a;0,5\n")
	f.Add("a,b\nb,a\n")
	f.Fuzz(func(t *testing.T, text string) {
		g, err := Read(strings.NewReader(text))
		if err != nil {
			return
		}
		if !(g.Paths() >= 1 && g.Entropy() >= 0 && g.Entropy() <= math.Log2(g.Paths())+1e-6) {
			t.Errorf("it has %v paths, and an entropy of %v", g.Paths(), g.Entropy())
		}
		if strings.ToValidUTF8(text, "") != text || strings.Contains(text, "\r") {
			return
		}
		saved, err := Read(strings.NewReader(strings.ReplaceAll(text, "\n", "\r\n")))
		if err != nil || saved.Nodes() != g.Nodes() || saved.Paths() != g.Paths() {
			t.Errorf("with other line ends it is another graph, or %v", err)
		}
	})
}
