package rc

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/linktest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/protocoltest"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A stranger owns the queue pairs that face a link, and hears what the link delivers.
type stranger struct {
	t      *testing.T
	qps    [2]verbs.QP
	closed bool
}

func (*stranger) Complete(cc.Time, *verbs.Completion) {}
func (*stranger) Stalled(cc.Time, string)             {}
func (*stranger) Fail(error)                          {}
func (*stranger) Record([]byte) error                 { return nil }
func (*stranger) ChunkSent()                          {}
func (s *stranger) Closed(error)                      { s.closed = true }

// Chunk knows that no byte of a chunk is zero, so a hole shows.
func (s *stranger) Chunk(data []byte) {
	if slices.Contains(data, 0) {
		s.t.Errorf("a chunk of %d bytes has a hole", len(data))
	}
}

func (s *stranger) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// face returns a link on the world's second adapter, whose peer is s and has made this offer.
func (s *stranger) face(w *protocoltest.World, offer rdma.Offer) *link {
	const receives = 16
	near, far, kind := w.Adapters[0], w.Adapters[1], rdma.Kind{Soft: true}
	plan, err := protocol{}.Abilities(kind, kind).Plan("", nil, "gbn")
	s.check(err)
	l, err := protocol{}.NewLink(far, 0, func(f func()) { f() })
	s.check(err)
	end := linktest.New(s.t, l, s)
	l.Attach(end)
	own, err := l.Open(plan, rdma.Events{Stalled: s.Stalled, Closed: end.Closed})
	s.check(err)
	path, sink := cc.Path{MTU: cc.Bytes(far.Info.MTU), RTT: 30 * time.Microsecond, MaxWindow: mib}, make([]byte, own.RecordSize)
	for i := range s.qps {
		s.qps[i], err = near.NewQP(verbs.RC, verbs.Limits{SendDepth: maxSteps, RecvDepth: receives, SendSGEs: 1}, s)
		s.check(err)
		flow, err := plan.Flow(path, true)
		s.check(err)
		s.check(s.qps[i].Connect(verbs.Connection{
			Remote: far.Info.Address, RemoteQP: own.QPs[i], RecvPSN: own.PSN, MTU: far.Info.MTU, Retries: verbs.Forever, Flow: flow,
		}))
		_, err = s.qps[i].PostRecv(slices.Repeat([]verbs.Recv{{Into: verbs.SGE{Data: sink}}}, receives))
		s.check(err)
		offer.QPs = append(offer.QPs, s.qps[i].Num())
	}
	s.check(l.Connect(rdma.Agreement{Offer: offer, Address: near.Info.Address, Kind: kind, Path: path}))
	return l.(*link)
}

const maxSteps = 32

// FuzzSends plays a peer that makes any offer which set-up accepts, and then any SENDs.
// Each is a byte that picks the queue pair and a number of KiB to add, a byte of size,
// and its start. The link may fail, but must show no memory that nobody wrote, and
// close without a leak.
func FuzzSends(f *testing.F) {
	send := func(bulk, kib byte, start []byte) []byte {
		return append([]byte{kib<<1 | bulk, byte(len(start))}, start...)
	}
	const size = 17 << 10
	announce := send(0, 0, slices.Concat(plainPrefix, linktest.Announcement(size)))
	data := send(0, 1, append(appendPrefix(nil, credits{3, 1, true}), linktest.Data(nil)...))
	chunk, lavish := send(1, size>>10, plainPrefix), send(0, 0, appendPrefix(nil, credits{maxCredits, maxCredits, false}))
	f.Add(slices.Concat(announce, announce, chunk, chunk, lavish), uint16(0), uint16(size+prefixSize-minChunk))
	f.Add(slices.Concat(data, chunk, chunk, chunk, announce), uint16(9), uint16(0))
	f.Add(slices.Concat(announce, send(1, 0, []byte("short"))), uint16(1<<16-1), uint16(1<<16-1))
	f.Fuzz(func(t *testing.T, script []byte, room, chunkSize uint16) {
		w, s := protocoltest.NewWorld(t, protocol{}, netem.Faults{}), &stranger{t: t}
		l := s.face(w, rdma.Offer{Credits: minCredits + int(room%64), RecordSize: minRecord + int(room), ChunkSize: minChunk + int(chunkSize)})
		for steps := 0; len(script) >= 2 && steps < maxSteps && !s.closed; steps++ {
			bulk, start := script[0]&1, script[2:min(2+int(script[1]), len(script))]
			data := slices.Concat(start, bytes.Repeat([]byte{1}, int(script[0]>>1)<<10))
			script = script[2+len(start):]
			for i := range len(start) * int(bulk) {
				data[i] |= 1
			}
			var gather []verbs.SGE
			if len(data) > 0 {
				gather = []verbs.SGE{{Data: data}}
			}
			_, _ = s.qps[bulk].PostSend([]verbs.Send{{Gather: gather}}) // the link may have refused an earlier one
			w.Pass(200 * time.Microsecond)
			if max(l.credits.records, l.credits.chunks) > maxCredits {
				t.Fatalf("the link has the credits %+v", l.credits)
			}
		}
		for _, qp := range s.qps {
			w.Adapters[0].CloseQP(qp)
		}
		l.Fail(transports.ErrClosed)
		if !w.Run(soon, func() bool { return s.closed }) {
			t.Fatal("the link did not close")
		}
	})
}
