package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports/internal/memcopy"
)

// maxMappings bounds the arenas of one peer that stay mapped.
const maxMappings = 64

// A peer reads the memory of the process at the other end. Nothing is handed over for that: the
// kernel allows it only where this process could look anyway.
type peer struct {
	pid      int
	sameUser bool
	// mark is the address and the value of the peer's own.
	markAddress, markValue *atomic.Uint64

	mappings []mapping
	local    []unix.Iovec
	remote   []unix.RemoteIovec
	seen     [8]byte
}

// mark is read along with each copy by the kernel, since the number of a peer that has died may
// have become another process's.
var mark = sync.OnceValue(func() []byte { return newSecret()[:8] })

type mapping struct {
	inode  uint64
	memory []byte
}

// read fills into from the pieces in table. It reports false if it could not.
func (p *peer) read(into [][]byte, table []byte) bool {
	if !p.sameUser {
		return false
	}
	p.local, p.remote = p.local[:0], p.remote[:0]
	defer func() { clear(p.local) }()
	var room []byte
	for ; len(table) > 0; table = table[pieceSize:] {
		from := parsePiece(table)
		var mapped []byte
		if from.inode == 0 {
			p.remote = append(p.remote, unix.RemoteIovec{Base: uintptr(from.address), Len: int(from.size)})
		} else if mapped = p.find(from); mapped == nil {
			return false
		}
		for left := from.size; left > 0; {
			if len(room) == 0 {
				if len(into) == 0 {
					return false
				}
				room, into = into[0], into[1:]
				continue
			}
			n := min(left, uint64(len(room)))
			if mapped != nil {
				mapped = mapped[memcopy.Bulk(room[:n], mapped):]
			} else {
				p.local = append(p.local, iovec(room[:n]))
			}
			room, left = room[n:], left-n
		}
	}
	// A part that is left unfilled would show old memory.
	return len(room) == 0 && !slices.ContainsFunc(into, func(b []byte) bool { return len(b) > 0 }) && (len(p.local) == 0 || p.readByKernel())
}

func iovec(b []byte) (v unix.Iovec) {
	v.Base = &b[0]
	v.SetLen(len(b))
	return v
}

func (p *peer) readByKernel() bool {
	p.local = append(p.local, iovec(p.seen[:]))
	p.remote = append(p.remote, unix.RemoteIovec{Base: uintptr(p.markAddress.Load()), Len: len(p.seen)})
	want := 0
	for _, v := range p.local {
		want += int(v.Len)
	}
	n, err := unix.ProcessVMReadv(p.pid, p.local, p.remote, 0)
	return err == nil && n == want && binary.LittleEndian.Uint64(p.seen[:]) == p.markValue.Load()
}

// find returns a piece of a file, which it maps if it has not, or nil.
func (p *peer) find(from piece) []byte {
	i := slices.IndexFunc(p.mappings, func(m mapping) bool { return m.inode == from.inode })
	if i < 0 {
		memory := p.open(from)
		if memory == nil {
			return nil
		}
		if len(p.mappings) == maxMappings {
			_ = unix.Munmap(p.mappings[0].memory) // it is a whole mapping
			p.mappings = slices.Delete(p.mappings, 0, 1)
		}
		i, p.mappings = len(p.mappings), append(p.mappings, mapping{from.inode, memory})
	}
	memory := p.mappings[i].memory
	if limit := uint64(len(memory)); from.address > limit || from.size > limit-from.address {
		return nil
	}
	return memory[from.address:][:from.size]
}

func (p *peer) open(from piece) []byte {
	// Opening anything else that the descriptor has become could have effects.
	path := fmt.Sprintf("/proc/%d/fd/%d", p.pid, from.descriptor)
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Ino != from.inode || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(file)
	if checkSealed(file, &stat) != nil || stat.Ino != from.inode {
		return nil
	}
	memory, _ := unix.Mmap(file, 0, int(stat.Size), unix.PROT_READ, unix.MAP_SHARED) // it is nil on failure
	return memory
}

// checkSealed refuses a file in which an access could fault: one that can shrink, or is of huge pages.
func checkSealed(file int, stat *unix.Stat_t) error {
	var system unix.Statfs_t
	has, err := unix.FcntlInt(uintptr(file), unix.F_GET_SEALS, 0)
	err = errors.Join(err, unix.Fstat(file, stat), unix.Fstatfs(file, &system))
	if err != nil || has&arenas.Seals != arenas.Seals || system.Type != unix.TMPFS_MAGIC {
		return errors.Join(errUnsealed, err)
	}
	return nil
}

var errUnsealed = errors.New("the shared memory is not a sealed memfd of the agreed size")

func (p *peer) close() {
	for _, m := range p.mappings {
		_ = unix.Munmap(m.memory) // it is a whole mapping
	}
	p.mappings = nil
}
