package chain

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"regexp"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// listen calls serve with the first connection to a new port.
func listen(t *testing.T, serve func(net.Conn)) netip.AddrPort {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if conn, err := l.Accept(); err == nil {
			serve(conn)
		}
	})
	t.Cleanup(func() { _ = l.Close(); serving.Wait() })
	return AddressOf(l.Addr())
}

// startRelay returns a relay before next, and the hop to it.
func startRelay(t *testing.T, next *Hop, take func([]byte) error) (*Relay, *Hop) {
	listener := new(Listener)
	address := listen(t, func(conn net.Conn) {
		if _, err := io.ReadFull(conn, make([]byte, len(greeting))); err != nil || listener.Accept(conn) != nil {
			abort(conn)
		}
	})
	r := listener.NewRelay()
	t.Cleanup(r.Close)
	if err := r.Connect(t.Context(), next, 0, take); err != nil {
		t.Fatal(err)
	}
	return r, &Hop{address, r.Ticket()}
}

func TestEveryRelayGetsTheStreamUntilOneFails(t *testing.T) {
	var got [3]bytes.Buffer
	var relays [3]*Relay
	var hop *Hop
	errFull, want := errors.New("full"), bytes.Repeat([]byte("0123456"), 1<<18)
	for i := range relays {
		relays[i], hop = startRelay(t, hop, func(b []byte) error {
			if i == 1 && got[i].Len() == len(want) {
				return errFull
			}
			_, err := got[i].Write(b)
			return err
		})
	}
	s, err := Dial(t.Context(), *hop, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	write := func(b []byte) {
		buffer := mem.Get(len(b))
		copy(buffer.Bytes(), b)
		s.Write(buffer)
	}
	write(want[:5])
	write(want[5:])
	testutil.Eventually(t, "the report", func() bool { _, delivered := s.Progress(); return delivered == int64(len(want)) })
	write([]byte("!"))
	if err := <-s.Failed(); !errors.Is(err, ErrBroken) {
		t.Errorf("the sender got %v", err)
	}
	for i, r := range relays {
		if err := <-r.Failed(); errors.Is(err, errFull) != (i == 1) || errors.Is(err, ErrBroken) == (i == 1) {
			t.Errorf("relay %d failed with %v", i, err)
		}
		r.Close()
		if !bytes.HasPrefix(got[i].Bytes(), want) {
			t.Errorf("relay %d got %d bytes, or others", i, got[i].Len())
		}
	}
}

func TestARelayWantsItsTicket(t *testing.T) {
	_, hop := startRelay(t, nil, nil)
	if _, err := Dial(t.Context(), Hop{hop.Address, "guess"}, 0); err == nil {
		t.Error("the relay took a stranger")
	}
}

func TestAnotherServiceGetsNoChosenByte(t *testing.T) {
	heard := make(chan []byte, 1)
	address := listen(t, func(conn net.Conn) {
		defer conn.Close()
		b, _ := io.ReadAll(io.TeeReader(conn, conn)) // an echo, until it is reset
		heard <- b
	})
	r := new(Listener).NewRelay()
	defer r.Close()
	if err := r.Connect(context.Background(), &Hop{address, "\r\nchosen\r\n"}, 0, nil); err == nil {
		t.Fatal("an echo passed for a relay")
	}
	if b := <-heard; !regexp.MustCompile(`^VERBATIMRLAY[0-9a-f]{64}$`).Match(b) {
		t.Errorf("it was sent %q", b)
	}
}

// Nothing here is dialled.
func TestTheDefaultPolicy(t *testing.T) {
	address := func(text string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(text)) }
	for _, c := range []struct {
		transport, writer, next string
		allowed                 bool
	}{
		{"tcp", "127.0.0.1:5", "127.0.0.2:7000", true},
		{"tcp", "127.0.0.1:5", "127.0.0.1:7001", false},
		{"tcp", "127.0.0.1:5", "192.0.2.1:7000", false},
		{"tcp", "127.0.0.1:5", "0.0.0.0:7000", false},
		{"shm", "127.0.0.1:5", "127.0.0.1:7001", true},
		{"shm", "127.0.0.1:5", "192.0.2.1:7001", false},
		{"rc", "192.0.2.1:5", "127.0.0.1:7001", false},
		{"rc", "192.0.2.1:5", "[::ffff:127.0.0.1]:7001", false},
	} {
		err := Policy{}.Check(netip.MustParseAddrPort(c.next), transports.Info{Transport: c.transport, Local: address("127.0.0.1:7000"), Peer: address(c.writer)})
		if (err == nil) != c.allowed {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}
