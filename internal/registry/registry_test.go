package registry

import (
	"fmt"
	"sync"
	"testing"
)

func TestLookup(t *testing.T) {
	r := Registry[int]{Kind: "number"}
	var wg sync.WaitGroup
	for value, name := range []string{"zero", "one", "two"} {
		wg.Go(func() {
			r.Add(name, value)
			if got, err := r.Lookup(name); got != value || err != nil {
				t.Errorf("%s is %d, %v", name, got, err)
			}
		})
	}
	wg.Wait()
	const want = `unknown number "six"; choose from one, two, zero`
	if _, err := r.Lookup("six"); fmt.Sprint(err) != want {
		t.Errorf("error %q, want %q", err, want)
	}
}

func TestAddRefusesEmptyAndTakenNames(t *testing.T) {
	var r Registry[int]
	r.Add("one", 1)
	for _, name := range []string{"", "one"} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%q was added", name)
				}
			}()
			r.Add(name, 2)
		}()
	}
	if got, _ := r.Lookup("one"); got != 1 {
		t.Errorf("one became %d", got)
	}
}
