package mem

import "testing"

func TestOnlyAnUnsharedBufferOfThePoolIsAbandoned(t *testing.T) {
	before, b, allocated := Held(), Get(5000), Alloc(1)
	defer allocated.Release()
	data := b.Bytes()
	data[0] = 7
	b.Retain()
	if b.Abandon() || allocated.Abandon() {
		t.Fatal("a shared buffer or an arena's was abandoned")
	}
	b.Release()
	if !b.Abandon() || Held() != before || data[0] != 7 {
		t.Errorf("the pool counts %d bytes more, and the first is %d", Held()-before, data[0])
	}
	next := Get(5000)
	defer next.Release()
	if &next.Bytes()[0] == &data[0] {
		t.Error("its memory was used again")
	}
}
