package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// README.md describes the format.
const (
	magic         = "VBTREPLG"
	formatVersion = 1
	headerSize    = len(magic) + 4
	recordHead    = 32
	maxEntry      = 1 << 20
	// sectorSize is the least that a disk writes whole.
	sectorSize = 512
)

type recordKind uint32

const (
	entryRecord recordKind = 1 + iota
	promiseRecord
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New(`the file is damaged`)
)

type record struct {
	kind         recordKind
	term, number uint64
	data         []byte
}

func (r record) size() int64 { return int64(recordHead + len(r.data)) }

func promiseOf(p rpc.Promise) record {
	r := record{kind: promiseRecord, term: p.Term}
	if p.Complete {
		r.number = 1
	}
	return r
}

// A file holds records, and only grows. One goroutine at a time may append, and any may sync.
type file struct {
	*os.File
	size atomic.Int64

	syncing sync.Mutex
	synced  int64
	// failure is for good, since the kernel may have dropped the pages that it could not write.
	failure error
}

// openFile opens or makes a file, and calls found with each record and its offset.
func openFile(path string, found func(record, int64) error) (*file, error) {
	f, err := lockFile(path, os.O_CREATE)
	if err != nil {
		return nil, err
	}
	err = f.scan(found)
	if errors.Is(err, errDamaged) {
		err = fmt.Errorf("%w; do not remove it, but run \"replog salvage -file %s\"", err, path)
	}
	if err == nil {
		err = errors.Join(f.Truncate(f.size.Load()), f.sync(), syncDir(filepath.Dir(path)))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return f, nil
}

func lockFile(path string, flag int) (*file, error) {
	opened, err := os.OpenFile(path, os.O_RDWR|flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(opened.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: is another replica using it? %w", path, err), opened.Close())
	}
	return &file{File: opened}, nil
}

// scan sets the size to the end of the last whole record. What a crash has torn after that was never
// acknowledged, and is no error.
func (f *file) scan(found func(record, int64) error) error {
	in := bufio.NewReader(f)
	if err := f.checkHeader(in); err != nil {
		return err
	}
	for f.size.Store(int64(headerSize)); ; {
		offset := f.size.Load()
		r, err := readRecord(in)
		if cutShort(err) || errors.Is(err, errDamaged) && f.endsInZeros(offset, offset+r.size()) {
			return nil
		}
		if err == nil {
			err = found(r, offset)
		}
		if err != nil {
			return fmt.Errorf("at byte %d: %w", offset, err)
		}
		f.size.Add(r.size())
	}
}

// checkHeader also writes the header of a file that is new, or was when the power failed.
func (f *file) checkHeader(in *bufio.Reader) error {
	header, own := make([]byte, headerSize), le.AppendUint32([]byte(magic), formatVersion)
	n, err := io.ReadFull(in, header)
	_, after := in.Peek(1)
	switch {
	case err != nil && !cutShort(err):
		return err
	case cutShort(after) && bytes.HasPrefix(own, bytes.TrimRight(header[:n], "\x00")):
		_, err = f.WriteAt(own, 0)
		in.Reset(bytes.NewReader(nil)) // it has no record
		return err
	case err != nil || !bytes.HasPrefix(header, []byte(magic)):
		return errors.New("it is no log; give a replica's file or a new name")
	case !bytes.Equal(header, own):
		return fmt.Errorf("it has format version %d, and this program reads version %d; upgrade it", le.Uint32(header[len(magic):]), formatVersion)
	}
	return nil
}

// endsInZeros reports whether the file has only zeros from the last sector of a record on. A power
// cut leaves that when the file's new size has reached the disk and its data has not.
func (f *file) endsInZeros(start, end int64) bool {
	rest := bufio.NewReader(io.NewSectionReader(f, max(start, (end-1)/sectorSize*sectorSize), math.MaxInt64))
	for {
		if b, err := rest.ReadByte(); err != nil || b != 0 {
			return errors.Is(err, io.EOF)
		}
	}
}

func cutShort(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

func readRecord(in io.Reader) (r record, _ error) {
	var head [recordHead]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return r, err
	}
	if crc32.Checksum(head[4:], castagnoli) != le.Uint32(head[:]) || le.Uint32(head[8:]) > maxEntry {
		return r, errDamaged
	}
	r = record{recordKind(le.Uint32(head[12:])), le.Uint64(head[16:]), le.Uint64(head[24:]), make([]byte, le.Uint32(head[8:]))}
	if _, err := io.ReadFull(in, r.data); err != nil {
		return r, err
	}
	if crc32.Checksum(r.data, castagnoli) != le.Uint32(head[4:]) {
		return r, errDamaged
	}
	return r, nil
}

func (f *file) read(offset int64) (record, error) {
	return readRecord(io.NewSectionReader(f, offset, recordHead+maxEntry))
}

// append returns the record's offset.
func (f *file) append(r record) (int64, error) {
	b := make([]byte, 4, r.size())
	b = le.AppendUint32(le.AppendUint32(b, crc32.Checksum(r.data, castagnoli)), uint32(len(r.data)))
	b = le.AppendUint64(le.AppendUint64(le.AppendUint32(b, uint32(r.kind)), r.term), r.number)
	le.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	offset := f.size.Load()
	if _, err := f.WriteAt(append(b, r.data...), offset); err != nil {
		return 0, errors.Join(err, f.Truncate(offset))
	}
	f.size.Add(r.size())
	return offset, nil
}

// sync returns once all that has been appended is on disk. Those who wait for one fsync share the next.
func (f *file) sync() error {
	wanted := f.size.Load()
	f.syncing.Lock()
	defer f.syncing.Unlock()
	if size := f.size.Load(); f.synced < wanted && f.failure == nil {
		f.failure, f.synced = fsync(f.File), size
	}
	return f.failure
}

// fsync is a variable so that tests can watch it.
var fsync = (*os.File).Sync

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(fsync(dir), dir.Close())
}
