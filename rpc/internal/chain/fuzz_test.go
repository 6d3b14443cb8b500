package chain

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// FuzzCounts has the last hop report any bytes, in pieces of any size, through a relay. The sender
// must take the highest whole count, and never more than it has written.
func FuzzCounts(f *testing.F) {
	f.Add(le.AppendUint64(le.AppendUint64(nil, 7), 3), uint16(10), uint8(2))
	f.Add(le.AppendUint64(nil, 1<<40), uint16(10), uint8(200))
	f.Add(append(le.AppendUint64(nil, 1<<63+5), 1, 2, 3), uint16(10), uint8(0))
	f.Fuzz(func(t *testing.T, counts []byte, size uint16, cut uint8) {
		synctest.Test(t, func(t *testing.T) {
			first, predecessor := net.Pipe()
			successor, last := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, predecessor) }()
			go func() { _ = passReports(predecessor, successor); abort(predecessor) }()
			s := newSender(first)
			defer s.Close()
			s.Write(mem.Get(1 + int(size)))

			var want int64
			sent, taken := 0, 0
			for piece := range slices.Chunk(counts, 1+int(cut)) {
				if _, err := last.Write(piece); err != nil {
					t.Error(err)
				}
				synctest.Wait()
				for sent += len(piece); taken+8 <= sent; taken += 8 {
					want = max(want, min(int64(le.Uint64(counts[taken:])), 1+int64(size)))
				}
				if written, delivered := s.Progress(); written != 1+int64(size) || delivered != want {
					t.Errorf("after %d bytes of counts, %d of %d are delivered, want %d", sent, delivered, written, want)
				}
			}
			abort(last)
			if err := <-s.Failed(); !errors.Is(err, ErrBroken) {
				t.Errorf("the sender got %v", err)
			}
		})
	})
}
