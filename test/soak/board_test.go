//go:build linux

package soak

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// largestMessage and tapeStarts make up the tape: a message is a piece of it that
	// starts within the first tapeStarts bytes.
	largestMessage = 40 * mib
	tapeStarts     = mib
	ledgerSize     = 1 << 22
)

// A board is memory that all processes of a soak share. It lets a client check what
// a server did without a call, it survives a kill, and it is on nobody's heap.
type board struct {
	counts [mostEvents]atomic.Int64
	// These are of the mortal server.
	kills, shutdowns outages
	launcher         launcher

	lastCall atomic.Uint64
	// ledger has the latest calls, each as its number above its marks.
	ledger [ledgerSize]atomic.Uint64
	tape   [tapeStarts + largestMessage]byte
}

// mapBoard maps the board in a file, which it creates if need be.
func mapBoard(path string) (b *board, unmap func() error, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	const size = unsafe.Sizeof(board{})
	var data []byte
	err = file.Truncate(int64(size))
	if err == nil {
		data, err = unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, nil, err
	}
	return (*board)(unsafe.Pointer(&data[0])), func() error { return unix.Munmap(data) }, nil
}

func (b *board) record(seed uint64) {
	random := rand.NewPCG(seed, 0)
	for i := 0; i < len(b.tape); i += 8 {
		binary.LittleEndian.PutUint64(b.tape[i:], random.Uint64())
	}
}

// outages counts the times that a process went away, and those that it is back from.
type outages struct{ begun, ended atomic.Int64 }

// since returns how many were not over when ended had the given value.
func (o *outages) since(ended int64) int64 { return o.begun.Load() - ended }

// A callID has a call's number among those of all processes, and its class.
type callID uint64

type class uint64

const (
	mixed   class = iota
	brief         // its messages are small, and its handler does not wait or compute
	huge          // its first messages are of the largest sizes
	toGroup       // it is unary, and runs on every server
	classes
)

func (id callID) number() uint64 { return uint64(id) / uint64(classes) }
func (id callID) class() class   { return class(id) % classes }

// marks say what has become of a call, with a bit for each server in each.
type marks uint16

const (
	started  marks = 1 << (iota * servers) // its handler began
	returned                               // its handler ended
	disowned                               // its caller was told that it did not run

	markBits = 16
)

func (m marks) at(server int) marks { return m << server }
func (m marks) anywhere() marks     { return m<<servers - m }

func (b *board) newCall(c class) callID {
	id := callID(b.lastCall.Add(uint64(classes)) + uint64(c))
	b.ledger[id.number()%ledgerSize].Store(uint64(id) << markBits)
	return id
}

// mark adds to a call's marks and returns those that it had, unless it is too old.
func (b *board) mark(id callID, m marks) (before marks, known bool) {
	for entry := &b.ledger[id.number()%ledgerSize]; ; {
		old := entry.Load()
		if callID(old>>markBits) != id {
			return 0, false
		}
		if entry.CompareAndSwap(old, old|uint64(m)) {
			return marks(old), true
		}
	}
}

// lacks reports whether a call is known to have none of these marks.
func (b *board) lacks(id callID, m marks) bool {
	has, known := b.mark(id, 0)
	return known && has&m == 0
}
