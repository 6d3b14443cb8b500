package tcp

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/mux"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A victim is an accepting link without a driver, and the far end of its socket.
type victim struct {
	*link
	far    int
	bodies []string
	cause  error
}

func newVictim(t *testing.T) *victim {
	held := mem.Held()
	e, err := newEndpoint()
	if err != nil {
		t.Fatal(err)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	if err := unix.SetNonblock(pair[0], true); err != nil {
		t.Fatal(err)
	}
	v := &victim{link: &link{endpoint: e, fd: pair[0]}, far: pair[1]}
	v.timer.Task = v.link
	options := transports.Options{Borrow: true, Limits: transports.Limits{MaxMessage: 1 << 20}, Budget: mem.NewBudget(1 << 20)}
	v.mux = mux.New(mux.Config{Accepting: true, Options: options}, v.link, v)
	v.mux.SetChunkSize(chunkSize)
	e.add(v.link)
	t.Cleanup(func() {
		v.Fail(transports.ErrClosed)
		if err := errors.Join(e.Close(), unix.Close(v.far)); err != nil || mem.Held() > held {
			t.Errorf("%d bytes leaked: %v", mem.Held()-held, err)
		}
	})
	return v
}

func (v *victim) Deliver(m *transports.Message) {
	v.bodies = append(v.bodies, string(m.Body))
	m.Buffer.Release()
}
func (v *victim) Closed(cause error)          { v.cause = cause }
func (*victim) PeerReset(transports.StreamID) {}
func (*victim) PeerDraining()                 {}
func (*victim) Probed()                       {}
func (*victim) Poke()                         {}

// feed writes data in segments, each of which is read before the next is written.
func (v *victim) feed(t *testing.T, data []byte, segment int) {
	for part := range slices.Chunk(data, segment) {
		if v.failed {
			return
		}
		if _, err := unix.Write(v.far, part); err != nil {
			t.Fatal(err)
		}
		for !v.failed && v.read() {
			v.endpoint.Flush(1)
		}
	}
}

func record(lane uint32, body []byte) []byte {
	b := make([]byte, prefixSize, prefixSize+len(body))
	putPrefix(b, lane, len(body))
	return append(b, body...)
}

// opening is the frame that opens a stream with a message, or with its announcement.
func opening(stream uint64, size int) []byte {
	kind := uint64(1)
	if size > mux.EagerLimit {
		kind = 2
	}
	le := binary.LittleEndian
	return le.AppendUint64(le.AppendUint64(nil, kind|uint64(transports.Open)<<8|uint64(size)<<32), stream)
}

func TestRecordsMayBeCutAnywhere(t *testing.T) {
	large := strings.Repeat("0123456789", mux.EagerLimit/10+1) // its end is not aligned
	for _, segment := range []int{1, 7, 8, 4097, 40000} {
		v := newVictim(t)
		v.feed(t, record(laneEager, opening(1, len(large))), segment)
		v.feed(t, slices.Concat(
			record(laneEager, append(opening(2, 8), "a record"...)),
			record(laneBulk, []byte(large)),
			record(laneEager, append(opening(3, 8), "and more"...)),
		), segment)
		if !slices.Equal(v.bodies, []string{"a record", large, "and more"}) {
			t.Errorf("in segments of %d bytes, %d messages came or they changed: %v", segment, len(v.bodies), v.cause)
		}
	}
}

func TestBadRecords(t *testing.T) {
	for name, data := range map[string][]byte{
		"an unknown lane":         record(3, nil),
		"a chunk without a grant": record(laneBulk, make([]byte, 8)),
		"a long record":           record(laneEager, make([]byte, maxRecord+8))[:prefixSize],
		"a chunk over its grant":  append(record(laneEager, opening(1, 40000)), record(laneBulk, make([]byte, 40001))[:prefixSize]...),
		"a bad frame":             record(laneEager, make([]byte, mux.FrameSize)),
	} {
		v := newVictim(t)
		if v.feed(t, data, 8); v.cause == nil || !strings.Contains(v.cause.Error(), "broke the protocol") {
			t.Errorf("%s gave %v", name, v.cause)
		}
	}
}

type silence struct{}

func (silence) Send(any) error    { return nil }
func (silence) Receive(any) error { return nil }

// watched says when it is first written to, and when it is closed.
type watched struct {
	net.Conn
	written, closed chan struct{}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (w watched) Write(b []byte) (int, error) { signal(w.written); return w.Conn.Write(b) }
func (w watched) Close() error                { signal(w.closed); return w.Conn.Close() }

func TestRelayEndsThoughThePeerDoesNotRead(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	socket := watched{near, make(chan struct{}, 1), make(chan struct{}, 1)}
	conn, err := Transport{}.Dial(t.Context(), &transports.Setup{Socket: socket, Exchange: silence{}})
	if err != nil {
		t.Fatal(err)
	}
	conn.Drain()
	<-socket.written
	if err := conn.Close(); err != nil {
		t.Fatal(err)
	}
	select {
	case <-socket.closed:
	case <-time.After(time.Minute):
		t.Error("the wrapped connection was never closed")
	}
}

// FuzzRecords sends any bytes to a link that has granted a chunk. How they are cut
// into segments must not change which messages they hold.
func FuzzRecords(f *testing.F) {
	f.Add(record(laneEager, append(opening(2, 8), "a record"...)), uint8(3))
	f.Add(slices.Concat(record(laneBulk, nil), record(laneEager, opening(2, 0)), record(laneBulk, []byte("odd"))), uint8(10))
	f.Fuzz(func(t *testing.T, data []byte, segment uint8) {
		var bodies [2][]string
		for i, segment := range []int{int(segment) + 1, 4096} {
			v := newVictim(t)
			v.feed(t, record(laneEager, opening(1, 40000)), 4096)
			v.feed(t, data[:min(len(data), 4096)], segment)
			bodies[i] = v.bodies
		}
		// A grant may come too late for the longer segments, and end their run early.
		if n := len(bodies[1]); n > len(bodies[0]) || !slices.Equal(bodies[0][:n], bodies[1]) {
			t.Errorf("the same bytes gave %q and %q", bodies[0], bodies[1])
		}
	})
}
