package core

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/verbatim-rpc/verbatim/transports"
)

// sealedEnds returns a sender and its receiver, which have greeted each other.
func sealedEnds(t *testing.T, fromServer bool) (from, to *Conn) {
	clientSession, serverSession := sessions()
	client := startConn(Config{Info: transports.Info{Sealed: true, TLS: clientSession}, Account: NewAccount(64 * mib)})
	server := startConn(Config{Info: transports.Info{Sealed: true, TLS: serverSession}, Account: NewAccount(64 * mib), Accept: acceptEcho})
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	exchange(t, client, server)
	if fromServer {
		return server, client
	}
	return client, server
}

// exchange moves all that two ends have to say, in a bubble.
func exchange(t *testing.T, a, b *Conn) {
	for quiet := 0; quiet < 2; a, b = b, a {
		synctest.Wait()
		records, chunks := take(a)
		quiet++
		if len(records)+len(chunks) > 0 {
			quiet = 0
		}
		if err := give(b, records, chunks); err != nil {
			t.Fatal(err)
		}
	}
}

// Each edit gets at least three records or chunks, and one of the other direction or lane.
var edits = map[string]func(all [][]byte, foreign []byte) [][]byte{
	"first byte changed": func(all [][]byte, _ []byte) [][]byte { all[0][0] ^= 1; return all },
	"last byte changed":  func(all [][]byte, _ []byte) [][]byte { all[0][len(all[0])-1] ^= 0x80; return all },
	"dropped":            func(all [][]byte, _ []byte) [][]byte { return all[1:] },
	"repeated":           func(all [][]byte, _ []byte) [][]byte { return slices.Insert(all, 0, all[0]) },
	"reordered":          func(all [][]byte, _ []byte) [][]byte { all[0], all[1] = all[1], all[0]; return all },
	"reflected":          func(all [][]byte, foreign []byte) [][]byte { all[0] = foreign; return all },
	"cut by a byte":      func(all [][]byte, _ []byte) [][]byte { all[0] = all[0][:len(all[0])-1]; return all },
	"cut to a tag":       func(all [][]byte, _ []byte) [][]byte { all[0] = all[0][len(all[0])-tagSize:]; return all },
	"cut to nothing":     func(all [][]byte, _ []byte) [][]byte { all[0] = nil; return all },
}

func TestATamperedFrameEndsTheConnection(t *testing.T) {
	sessions()
	say := func(c *Conn, kind frameKind) []byte {
		c.mu.Lock()
		c.control(frame{kind: kind, stream: 9, value: map[frameKind]uint32{frameOffer: messageCost, frameChunk: 1}[kind]})
		c.unlock()
		records, _ := take(c)
		return records[0]
	}
	for kind := frameMessage; kind <= frameClose; kind++ {
		for name, edit := range edits {
			for _, fromServer := range []bool{false, true} {
				synctest.Test(t, func(t *testing.T) {
					from, to := sealedEnds(t, fromServer)
					records := [][]byte{say(from, kind), say(from, framePing), say(from, framePing)}
					endsAnyway := kind == frameClose || kind == frameHeader && !fromServer
					if name == "repeated" && endsAnyway {
						return
					}
					if err := give(to, edit(records, say(to, kind)), nil); !errors.Is(err, transports.ErrTampered) {
						t.Errorf("a frame of kind %d, %s, gave %v; from the server: %v", kind, name, err, fromServer)
					}
				})
			}
		}
	}
}

func TestATamperedChunkEndsTheConnection(t *testing.T) {
	sessions()
	body := bytes.Repeat([]byte("secret. "), 12*kib)
	for name, edit := range edits {
		for _, variant := range []string{"announced first", "landed first", "unwanted"} {
			t.Run(fmt.Sprint(name, ", ", variant), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					client, server := sealedEnds(t, false)
					// The first call earns the second its credit.
					first, m := new(Stream), message(body)
					m.Header = append(m.Header, 'h')
					must(0, client.Open(first, m))
					exchange(t, client, server)
					foreign := make([]byte, 32*kib)
					reflected := server.seals.chunksOut
					reflected.count = client.seals.chunksOut.count
					reflected.seal(foreign[:0], body[:len(foreign)-tagSize])

					m = message(body)
					m.Header = append(m.Header, map[bool]byte{false: 'h', true: 'r'}[variant == "unwanted"])
					must(0, client.Open(new(Stream), m))
					records, chunks := take(client)
					if len(chunks) < 3 || bytes.Contains(slices.Concat(chunks...), []byte("secret")) {
						t.Fatalf("the %d chunks are too few, or in the clear", len(chunks))
					}
					chunks = edit(chunks, foreign)
					var err error
					if variant == "landed first" {
						err = errors.Join(give(server, nil, chunks), give(server, records, nil))
					} else {
						err = give(server, records, chunks)
					}
					if !errors.Is(err, transports.ErrTampered) {
						t.Errorf("got %v", err)
					}
				})
			})
		}
	}
}

func TestEachLaneHasItsOwnKey(t *testing.T) {
	session, _ := sessions()
	s, seen := must(newSeals(session, false)), map[string]bool{}
	for _, l := range []*lane{&s.recordsOut, &s.chunksOut, &s.recordsIn, &s.chunksIn} {
		for range 2 {
			sealed := make([]byte, 8+tagSize)
			l.seal(sealed[:0], make([]byte, 8))
			seen[string(sealed[:8])] = true
		}
	}
	if len(seen) != 8 {
		t.Errorf("8 records have %d key streams", len(seen))
	}
}

func TestKeysAreReplacedInStep(t *testing.T) {
	sessions()
	synctest.Test(t, func(t *testing.T) {
		client, server := sealedEnds(t, false)
		var lanes []*lane
		for _, s := range []*seals{client.seals, server.seals} {
			lanes = append(lanes, &s.recordsOut, &s.chunksOut, &s.recordsIn, &s.chunksIn)
		}
		s, body := new(Stream), bytes.Repeat([]byte("0123456"), 20*kib)
		must(0, client.Open(s, message(nil)))
		exchange(t, client, server)
		must(0, s.Recv(new(Received), nil)) // the echo of that
		for range 3 {
			var before [][]byte
			for _, l := range lanes {
				l.used, before = keyLife-kib, append(before, bytes.Clone(l.secret))
			}
			for range 2 {
				s.Post(message(body), false)
				reply := make(chan []byte, 1)
				go func() {
					r := new(Received)
					_ = s.Recv(r, nil) // the body then differs
					reply <- r.Body
				}()
				exchange(t, client, server)
				if !bytes.Equal(<-reply, body) {
					t.Fatal("the echo differs")
				}
			}
			for i, l := range lanes {
				if bytes.Equal(l.secret, before[i]) {
					t.Errorf("lane %d kept its key", i)
				}
			}
		}
	})
}
