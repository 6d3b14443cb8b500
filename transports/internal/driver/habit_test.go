package driver

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

func TestHabit(t *testing.T) {
	if quick(nil) {
		t.Error("a job without a habit counts as quick")
	}
	h := new(transports.Habit)
	for range 10 {
		for range slowStreak - 1 {
			ran(h, 2*slowRun)
		}
		ran(h, 0)
		if !quick(h) {
			t.Fatal("stray slow runs counted as a habit")
		}
	}
	for range slowStreak {
		ran(h, 2*slowRun)
	}
	for i := range probation {
		if quick(h) {
			t.Fatalf("a slow job was forgiven after %d quick runs", i)
		}
		ran(h, 0)
	}
	if !quick(h) {
		t.Error("a job that became quick was not forgiven")
	}
}
