package shm

import (
	"encoding/binary"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A flood is an endpoint that has some chunks to send, and takes whatever comes.
type flood struct {
	chunks, received atomic.Int64
	landing          [maxChunk]byte
	closed           chan error
}

func (f *flood) Pending() transports.Pending {
	if f.chunks.Load() > 0 {
		return transports.Chunks
	}
	return 0
}

func (f *flood) NextChunk(pieces [][]byte) ([][]byte, bool) {
	f.chunks.Add(-1)
	return append(pieces, f.landing[:]), true
}

func (f *flood) Landed(int) error {
	f.received.Add(1)
	return nil
}

func (f *flood) Receive(record []byte) error        { return f.Landed(copy(f.landing[:], record)) }
func (f *flood) NextLanding() ([]byte, *mem.Buffer) { return f.landing[:], nil }
func (f *flood) Closed(cause error)                 { f.closed <- cause }
func (*flood) NextRecord() *mem.Buffer              { return nil }
func (*flood) ChunkSent()                           {}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// meet starts a server's link, and returns what its peer has: a socket and the memory.
func meet(t *testing.T, chunks int64) (f *flood, socket int, memory []byte) {
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0))
	own := must(share(pair[0], []byte{0}))
	control := make([]byte, unix.CmsgSpace(4))
	if _, _, _, _, err := unix.Recvmsg(pair[1], make([]byte, 1), control, 0); err != nil {
		t.Fatal(err)
	}
	file := must(unix.ParseUnixRights(&must(unix.ParseSocketControlMessage(control))[0]))[0]
	defer unix.Close(file)
	if unix.Ftruncate(file, 0) == nil {
		t.Error("a peer can shrink the memory")
	}
	memory = must(mapMemory(file))

	setUp, _ := net.Pipe()
	link := must(start(&transports.Setup{Socket: setUp}, pair[0], own, true))
	t.Cleanup(func() { _, _ = link.Close(), unix.Munmap(memory) })
	f = &flood{closed: make(chan error, 1)}
	f.chunks.Store(chunks)
	link.Start(f)
	return f, pair[1], memory
}

// The input is words that the peer writes, each after where it goes, while the link runs.
func FuzzRubbish(f *testing.F) {
	poke := func(at uint32, word uint64) []byte {
		return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(nil, at/8), word)
	}
	f.Add(poke(controlSize, kindRecord|5<<32))
	f.Add(poke(controlSize, kindWrap))
	f.Add(poke(controlSize, kindChunk|(maxChunk+lineSize-entryHeader+1)<<32))
	f.Add(poke(controlSize, kindChunk|(lineSize-entryHeader-1)<<32))
	f.Add(poke(controlSize, kindRecord|0xffffffff<<32))
	f.Add(poke(controlSize, 1<<32))
	f.Add(append(poke(6*lineSize, 1<<63), poke(6*lineSize, 0)...))
	f.Fuzz(func(t *testing.T, pokes []byte) {
		end, socket, memory := meet(t, 32)
		for ; len(pokes) >= 12; pokes = pokes[12:] {
			word(memory, int(binary.LittleEndian.Uint32(pokes)%(memorySize/8))*8).Store(binary.LittleEndian.Uint64(pokes[4:]))
			_ = unix.Sendto(socket, bell, unix.MSG_NOSIGNAL, nil) // the link may have ended
		}
		_ = unix.Close(socket)
		select {
		case cause := <-end.closed:
			if !errors.Is(cause, errRing) && !errors.Is(cause, transports.ErrPeerClosed) {
				t.Errorf("the link ended with %v", cause)
			}
		case <-time.After(time.Minute):
			t.Fatal("the link outlived its peer")
		}
	})
}

func TestAnEntryIsNotReadTwice(t *testing.T) {
	end, socket, memory := meet(t, 0)
	defer unix.Close(socket)
	word(memory, controlSize).Store(kindWrap)
	_ = unix.Sendto(socket, bell, unix.MSG_NOSIGNAL, nil) // the link may have ended
	select {
	case cause := <-end.closed:
		if !errors.Is(cause, errRing) {
			t.Errorf("the link ended with %v", cause)
		}
	case <-time.After(time.Minute):
		t.Fatal("the link goes round its ring for ever")
	}
}

func TestMemoryThatCouldFaultIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ size, seals int }{"unsealed": {memorySize, 0}, "short": {memorySize / 2, arenas.Seals}} {
		file := must(unix.MemfdCreate(name, unix.MFD_ALLOW_SEALING))
		if err := unix.Ftruncate(file, int64(c.size)); err != nil {
			t.Fatal(err)
		}
		must(unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, c.seals))
		if _, err := mapMemory(file); err == nil {
			t.Errorf("%s memory was mapped", name)
		}
		_ = unix.Close(file)
	}
}

func TestAnIdleLinkGivesItsPagesBack(t *testing.T) {
	_, socket, memory := meet(t, 3*ringSize/maxChunk)
	defer unix.Close(socket)
	resident := func() (size int) {
		pages := make([]byte, memorySize/unix.Getpagesize())
		_, _, _ = unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), memorySize, uintptr(unsafe.Pointer(&pages[0])))
		for _, page := range pages {
			size += int(page&1) * unix.Getpagesize()
		}
		return size
	}
	in, most := newRing(memory, 1), 0
	tick, giveUp := time.Tick(time.Millisecond), time.After(time.Minute)
	for chunks := 0; chunks < 3*ringSize/maxChunk || resident() > 4*unix.Getpagesize(); {
		switch kind, _, _ := in.next(); kind {
		case kindChunk:
			chunks++
		case 0:
			most = max(most, resident())
			if in.finish() {
				_ = unix.Sendto(socket, bell, 0, nil) // a failure shows below
			}
			select {
			case <-tick:
			case <-giveUp:
				t.Fatalf("after %d chunks, %d bytes stay resident", chunks, resident())
			}
		}
	}
	if most < ringSize/2 {
		t.Errorf("only %d bytes were ever resident", most)
	}
}
