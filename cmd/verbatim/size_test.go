package main

import "testing"

func TestByteSize(t *testing.T) {
	for text, want := range map[string]byteSize{"0": 0, "1000": 1000, "64KiB": 64 << 10, "8MiB": 8 << 20, "2048GiB": 2 << 40, "unlimited": -1} {
		var size byteSize
		if err := size.Set(text); err != nil || size != want || size.String() != text {
			t.Errorf("%s became %d, printed as %v: %v", text, int64(size), &size, err)
		}
	}
	for _, text := range []string{"", "-1", "8Mb", "1,5GiB", "9999999999GiB"} {
		if new(byteSize).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
