package tcp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/linktest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A victim is a link that the test drives, and the far end of its socket.
type victim struct {
	*link
	far    int
	bodies []string
	cause  error
}

// idle is an engine for a driver that is to leave the link alone.
type idle struct{}

func (idle) Receive(cc.Time) bool { return false }
func (idle) Flush(cc.Time)        {}
func (idle) Deadline() cc.Time    { return cc.Never }
func (idle) Arm() []poll.Interest { return nil }
func (idle) Close() error         { return nil }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newVictim(t *testing.T) *victim {
	held, e, d := mem.Held(), must(newEngine()), must(driver.New(idle{}))
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0))
	if err := unix.SetNonblock(pair[0], true); err != nil {
		t.Fatal(err)
	}
	v := &victim{link: &link{engine: e, fd: pair[0]}, far: pair[1]}
	v.timer.Task, v.silence = v.link, tcpinfo.WatchWrites(v.fd, time.Hour, func(error) {})
	d.Do(func() { v.driver = d.NewLink(v.link, false, func() {}) })
	v.driver.Start(linktest.New(t, v.link, v))
	t.Cleanup(func() {
		if err := errors.Join(v.driver.Close(), d.Close(), e.Close(), unix.Close(v.far)); err != nil || mem.Held() > held {
			t.Errorf("%d bytes leaked: %v", mem.Held()-held, err)
		}
	})
	return v
}

func (v *victim) Record(data []byte) error {
	v.Chunk(data)
	return nil
}
func (v *victim) Chunk(data []byte)  { v.bodies = append(v.bodies, string(data)) }
func (*victim) ChunkSent()           {}
func (v *victim) Closed(cause error) { v.cause = cause }

// feed writes data in segments, each of which is read before the next is written.
func (v *victim) feed(t *testing.T, data []byte, segment int) {
	for part := range slices.Chunk(data, segment) {
		if v.failed {
			return
		}
		if _, err := unix.Write(v.far, part); err != nil {
			t.Fatal(err)
		}
		for more := true; more && !v.failed; {
			v.driver.Do(func() { more = v.read() })
		}
	}
}

func record(lane uint32, body []byte) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(lane)|uint64(len(body))<<32), body...)
}

func data(text string) []byte      { return record(laneRecord, linktest.Data([]byte(text))) }
func announcement(size int) []byte { return record(laneRecord, linktest.Announcement(size)) }

func TestWhatHasArrivedOutlivesAFailedWrite(t *testing.T) {
	v := newVictim(t)
	must(unix.Write(v.far, data("last words")))
	must(0, unix.Shutdown(v.far, unix.SHUT_RDWR))
	v.end.(*linktest.Endpoint).SendRecord([]byte("unheard"))
	v.driver.Do(func() { v.Flush(0) })
	if !slices.Equal(v.bodies, []string{"last words"}) || !errors.Is(v.cause, transports.ErrPeerClosed) {
		t.Errorf("got %q and %v", v.bodies, v.cause)
	}
}

func TestRecordsMayBeCutAnywhere(t *testing.T) {
	large := strings.Repeat("0123456789", maxRecord/10+1) // its end is not aligned
	longest := large[:maxRecord-1]
	for _, segment := range []int{1, 7, 8, 4097, 40000} {
		large, longest := large, longest
		if segment == 1 { // which tries every cut, and needs no length for that
			large, longest = large[:99], longest[:99]
		}
		v := newVictim(t)
		v.feed(t, slices.Concat(
			announcement(len(large)), data("a record"), announcement(1), data(longest),
			record(laneChunk, []byte(large)), record(laneChunk, nil), data("and more"),
		), segment)
		if !slices.Equal(v.bodies, []string{"a record", longest, large, "", "and more"}) {
			t.Errorf("in segments of %d bytes, %d came or they changed: %v", segment, len(v.bodies), v.cause)
		}
	}
}

func TestBadRecords(t *testing.T) {
	for name, data := range map[string][]byte{
		"an unknown lane":          record(3, nil),
		"chunks without landings":  bytes.Repeat(record(laneChunk, make([]byte, 8)), 3),
		"a long record":            record(laneRecord, make([]byte, maxRecord+8))[:prefixSize],
		"a chunk over its landing": append(announcement(40000), record(laneChunk, make([]byte, 40001))[:prefixSize]...),
		"a record that is refused": record(laneRecord, nil),
	} {
		v := newVictim(t)
		v.feed(t, data, 8)
		if v.cause == nil || !strings.Contains(v.cause.Error(), "broke the protocol") {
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
	conn, err := Transport{}.Dial(t.Context(), &transports.Setup{Socket: socket, Exchange: silence{}, Options: transports.Options{PeerTimeout: time.Hour}})
	if err != nil {
		t.Fatal(err)
	}
	end := linktest.New(t, conn, new(victim))
	conn.Start(end)
	end.SendRecord(nil)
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

// FuzzRecords sends any bytes to a link that expects a chunk. How they are cut
// into segments must not change which records and chunks they hold.
func FuzzRecords(f *testing.F) {
	f.Add(data("a record"), uint8(3))
	f.Add(slices.Concat(record(laneChunk, nil), announcement(3), record(laneChunk, []byte("odd"))), uint8(10))
	f.Fuzz(func(t *testing.T, data []byte, segment uint8) {
		var bodies [2][]string
		for i, segment := range []int{int(segment) + 1, 4096} {
			v := newVictim(t)
			v.feed(t, announcement(40000), 4096)
			v.feed(t, data[:min(len(data), 4096)], segment)
			bodies[i] = v.bodies
		}
		if !slices.Equal(bodies[0], bodies[1]) {
			t.Errorf("the same bytes gave %q and %q", bodies[0], bodies[1])
		}
	})
}
