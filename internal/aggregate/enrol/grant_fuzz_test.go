package enrol

import (
	"io"
	"net"
	"testing"
)

// FuzzGrant has a switch answer anything. A rank must accept only terms within what it asked for.
func FuzzGrant(f *testing.F) {
	f.Add(`{"terms":{"job":7,"slots":8,"piece":1024},"place":1}`)
	f.Add(`{"terms":{"job":7,"slots":9007199254740992,"piece":1024}}`)
	f.Add(`{"error":"no"}`)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		f.Fatal(err)
	}
	defer listener.Close()
	f.Fuzz(func(t *testing.T, answer string) {
		answered := make(chan struct{})
		go func() {
			defer close(answered)
			if conn, err := listener.AcceptTCP(); err == nil {
				defer conn.Close()
				_, _ = io.WriteString(conn, answer) // the rank may have had enough
				_ = conn.CloseWrite()
				_, _ = io.Copy(io.Discard, conn)
			}
		}()
		r := Request{Job: 7, Ranks: 2, Window: 8 << 10, Piece: MaxPiece}
		conn, g, err := Dial(t.Context(), listener.Addr().String(), nil, r)
		if err == nil {
			conn.Close()
			if terms := g.Terms; terms.Job != r.Job || terms.Slots < 1 || terms.Slots > r.Window || terms.Piece < MinPiece || terms.Piece > r.Piece || terms.Slots*terms.Piece > r.Window || g.Place < 0 {
				t.Errorf("it accepted %+v", g)
			}
		}
		<-answered
	})
}
