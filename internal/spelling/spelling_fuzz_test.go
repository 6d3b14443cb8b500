package spelling

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

// FuzzAmounts checks that a size or a rate is never negative, and reads the same with spaces around
// it and when it is written out in bytes.
func FuzzAmounts(f *testing.F) {
	for _, text := range []string{"65536", "8.2MB", "1.5 GiB", "100Gbps", "12.5GB/s", "100G", "1,000", "12Mb", "9EiB"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := Size(text); err == nil {
			spaced, _ := Size(" " + text + "\t")
			plain, err := Size(fmt.Sprint(size))
			if size < 0 || spaced != size || plain != size || err != nil || strings.Contains(text, ",") {
				t.Errorf("the size is %d, with spaces %d, and in bytes %d, %v", size, spaced, plain, err)
			}
		}
		if rate, err := Rate(text); err == nil {
			if spaced, _ := Rate(" " + text + "\t"); !(rate >= 0) || math.IsInf(rate, 0) || spaced != rate {
				t.Errorf("the rate is %v, and with spaces %v", rate, spaced)
			}
		}
	})
}
