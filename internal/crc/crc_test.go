package crc

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestDigestMatchesTheStandardLibrary(t *testing.T) {
	defer func(was bool) { canFold = was }(canFold)
	message := make([]byte, 5000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(message)
	var d Digest
	for _, canFold = range []bool{canFold, false} {
		random := rand.New(rand.NewPCG(1, 2))
		for size := range message {
			rest := message[copy(d.Start(min(size, random.IntN(129))), message):size]
			for len(rest) > 0 {
				n := min(len(rest), random.IntN(1<<random.IntN(14)))
				d.Write(rest[:n])
				rest = rest[n:]
			}
			if got, want := d.Sum(), crc32.ChecksumIEEE(append([]byte{0xff, 0xff, 0xff, 0xff}, message[:size]...)); got != want {
				t.Fatalf("folding %t, %d bytes have the CRC %#x, want %#x", canFold, size, got, want)
			}
		}
	}
}

func BenchmarkPacket(b *testing.B) {
	packet := make([]byte, 4096)
	b.Run("Digest", func(b *testing.B) {
		var d Digest
		for b.Loop() {
			d.Start(block)
			d.Write(packet)
			d.Sum()
		}
	})
	b.Run("Standard", func(b *testing.B) {
		for b.Loop() {
			crc32.Update(crc32.ChecksumIEEE(packet[:block]), crc32.IEEETable, packet)
		}
	})
}
