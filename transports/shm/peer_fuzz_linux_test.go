package shm

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports"
)

// FuzzLoans has a peer lend any pieces of one arena, by its file or by address. Each is five bytes: how
// it is named, an offset and a size. What lands must be exactly those bytes, or else the entry's own.
func FuzzLoans(f *testing.F) {
	const size, byAddress, byOtherFile = 4 << 10, 1, 2
	f.Add(uint8(loanOpen), int8(0), uint16(300), []byte{0, 0, 1, 100, 0, byAddress, 9, 0, 200, 0})
	f.Add(uint8(loanOpen), int8(0), uint16(300), []byte{0, 0xff, 0x0f, 44, 1})
	f.Add(uint8(loanOpen), int8(-2), uint16(9), []byte{byOtherFile, 0, 0, 9, 0})
	f.Add(uint8(loanCopied), int8(0), uint16(9), []byte{byOtherFile, 0, 0, 9, 0})
	arena := must(arenas.New(size))
	defer arena.Close()
	must(rand.Read(arena.Memory))
	memory := make([]byte, memorySize)
	f.Fuzz(func(t *testing.T, state uint8, surplus int8, room uint16, pieces []byte) {
		entry, inside := make([]byte, loanHeader), true
		var lent []byte
		for ; len(pieces) >= 5; pieces = pieces[5:] {
			offset, n := uint64(binary.LittleEndian.Uint16(pieces[1:])), uint64(binary.LittleEndian.Uint16(pieces[3:]))
			p := piece{address: offset, inode: arena.File.Inode, descriptor: uint64(arena.File.Descriptor), size: n}
			switch {
			case pieces[0] == byAddress && offset+n <= size:
				p.address, p.inode = addressOf(arena.Memory)+offset, 0
			case pieces[0] == byOtherFile:
				p.inode++
				inside = false
			}
			if offset+n <= size {
				lent = append(lent, arena.Memory[offset:][:n]...)
			} else {
				inside = false
			}
			entry = append(entry, make([]byte, pieceSize)...)
			p.put(entry[len(entry)-pieceSize:])
		}
		count := (len(entry) - loanHeader) / pieceSize
		binary.LittleEndian.PutUint64(entry, uint64(state))
		binary.LittleEndian.PutUint64(entry[8:], uint64(count+min(int(surplus), 0)))
		copied := bytes.Repeat([]byte{1}, int(room))
		entry = slices.Concat(entry, copied)

		end := new(flood)
		l := &link{end: end, socket: -1, in: newRing(memory, 0), peer: peer{pid: os.Getpid(), sameUser: true}}
		defer l.peer.close()
		l.peer.markAddress, l.peer.markValue = l.in.markAddress, l.in.markValue
		l.in.refused.Store(0)
		l.in.markAddress.Store(addressOf(mark()))
		l.in.markValue.Store(binary.LittleEndian.Uint64(mark()))
		landed, err := l.borrow(entry)
		switch got := end.landing[:room]; {
		case !landed || err != nil || surplus < 0:
		case state == loanCopied && bytes.Equal(got, copied):
		case state != loanOpen || !inside || !bytes.Equal(got, lent):
			t.Errorf("%d bytes landed that are not the %d that were lent", room, len(lent))
		}
	})
}

// A scriptedServer says its lines, but for the name of its socket. It gives memory and its secret to whoever connects.
type scriptedServer struct {
	lines    []string
	name     string
	listener int
	secret   []byte
}

func (s *scriptedServer) Send(any) error {
	if socket, _, err := unix.Accept(s.listener); err == nil {
		defer unix.Close(socket)
		must(unix.Read(socket, make([]byte, 1<<16)))
		return unix.Munmap(must(share(socket, s.secret)))
	}
	return nil
}

func (s *scriptedServer) Receive(v any) error {
	if len(s.lines) == 0 {
		return net.ErrClosed
	}
	err := json.Unmarshal([]byte(s.lines[0]), v)
	s.lines = s.lines[1:]
	if inv, ok := v.(*invitation); ok {
		inv.Socket = s.name
		inv.ClientSecret = append(inv.ClientSecret[:min(len(inv.ClientSecret), 100)], 0) // so that Send has something to read
	}
	return err
}

// FuzzSetUp says any lines to both ends. A client may take memory only with the secret that it was told,
// and a server must make no link, since nobody connects to its socket.
func FuzzSetUp(f *testing.F) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	conn := must(net.Dial("tcp", listener.Addr().String()))
	defer conn.Close()
	const secret = "0123456789abcdef"
	f.Add(string(must(json.Marshal(invitation{ServerSecret: []byte(secret)})))+"\n{}", []byte(secret))
	f.Add(`{"server_secret":"AA=="}`+"\n{}", []byte(secret))
	f.Add(`{"from":"PEER","to":"LOCAL"}`+"\n{}", []byte{0})
	name, socket := rand.Text(), must(newSocket())
	defer unix.Close(socket)
	if err := unix.Bind(socket, &unix.SockaddrUnix{Name: socketPrefix + name}); err != nil || unix.Listen(socket, 1) != nil {
		f.Fatal("cannot listen: ", err)
	}
	addresses := strings.NewReplacer("PEER", conn.RemoteAddr().String(), "LOCAL", conn.LocalAddr().String())
	f.Fuzz(func(t *testing.T, text string, secret []byte) {
		if len(secret) == 0 || len(secret) > secretSize {
			return
		}
		lines := strings.Split(addresses.Replace(text), "\n")
		setUp := func() *transports.Setup {
			return &transports.Setup{Socket: unclosable{conn}, Exchange: &scriptedServer{lines, name, socket, secret}}
		}
		if link, err := dial(setUp()); err == nil {
			defer link.Close()
			var told invitation
			if json.Unmarshal([]byte(lines[0]), &told) != nil || !bytes.Equal(told.ServerSecret, secret) {
				t.Errorf("it took memory with the secret %x", secret)
			}
		}
		if link, err := accept(setUp()); err == nil {
			defer link.Close()
			t.Error("it accepted nobody")
		}
	})
}

type unclosable struct{ net.Conn }

func (unclosable) Close() error { return nil }
