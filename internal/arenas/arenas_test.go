package arenas

import (
	"errors"
	"slices"
	"testing"
)

func register(t *testing.T, memory []byte) *Arena {
	t.Helper()
	a, err := Register(memory)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.Close() }) // a test that cares has closed it
	return a
}

func TestFindNeedsAllOfTheData(t *testing.T) {
	memory := make([]byte, 300)
	a := register(t, memory[100:200])
	if found, offset := Find(memory[150:200]); found != a || offset != 50 {
		t.Errorf("the arena's second half is at %d of %p, not at 50 of %p", offset, found, a)
	}
	for _, outside := range [][2]int{{0, 100}, {99, 101}, {199, 201}, {200, 300}, {0, 300}} {
		if found, _ := Find(memory[outside[0]:outside[1]]); found != nil {
			t.Errorf("bytes %v were found in an arena of 100 to 200", outside)
		}
	}
}

func TestArenasMayTouchButNotOverlap(t *testing.T) {
	memory := make([]byte, 300)
	register(t, memory[100:200])
	for _, overlapping := range [][2]int{{0, 101}, {199, 300}, {120, 130}, {0, 300}} {
		if _, err := Register(memory[overlapping[0]:overlapping[1]]); err == nil {
			t.Fatalf("bytes %v were registered beside 100 to 200", overlapping)
		}
	}
	register(t, memory[:100])
	register(t, memory[200:])
}

// A device notes what is asked of it, and may refuse arenas.
type device struct {
	events  []string
	refusal error
}

func watch(t *testing.T, refusal error) *device {
	d := &device{refusal: refusal}
	Watch(d)
	t.Cleanup(func() { Unwatch(d) })
	return d
}

func (d *device) Add(*Arena) func() error {
	d.events = append(d.events, "add")
	return func() error { return d.refusal }
}

func (d *device) Remove(*Arena) error {
	d.events = append(d.events, "remove")
	return nil
}

func TestCloseStopsUsesBeforeDevicesLetGo(t *testing.T) {
	memory := make([]byte, 100)
	a, d := register(t, memory), watch(t, nil)
	stop := func(name string) func() { return func() { d.events = append(d.events, name) } }
	running, ended, late := NewUse(memory), NewUse(memory), NewUse(memory)
	running.Begin(stop("running"))
	ended.Begin(stop("ended"))
	ended.End()

	if err := errors.Join(a.Close(), a.Close()); err != nil {
		t.Fatal(err)
	}
	late.Begin(stop("late"))
	if want := []string{"add", "running", "remove", "late"}; !slices.Equal(d.events, want) {
		t.Errorf("got %v, want %v", d.events, want)
	}
}

func TestAnArenaThatOneDeviceRefusesLeavesAll(t *testing.T) {
	memory, full := make([]byte, 100), errors.New("no more keys")
	willing := watch(t, nil)
	watch(t, full)
	if _, err := Register(memory); !errors.Is(err, full) {
		t.Fatalf("got %v, want the device's refusal", err)
	}
	if found, _ := Find(memory); found != nil || !slices.Equal(willing.events, []string{"add", "remove"}) {
		t.Errorf("the arena is still listed (%t), or the other device saw %v", found != nil, willing.events)
	}
}
