package transports

import "testing"

func TestHabit(t *testing.T) {
	if (*Habit)(nil).Quick() {
		t.Error("a job without a habit counts as quick")
	}
	var h Habit
	for range 10 {
		for range slowStreak - 1 {
			h.Ran(2 * slowRun)
		}
		if h.Ran(0); !h.Quick() {
			t.Fatal("stray slow runs counted as a habit")
		}
	}
	for range slowStreak {
		h.Ran(2 * slowRun)
	}
	for i := range probation {
		if h.Quick() {
			t.Fatalf("a slow job was forgiven after %d quick runs", i)
		}
		h.Ran(0)
	}
	if !h.Quick() {
		t.Error("a job that became quick was not forgiven")
	}
}
