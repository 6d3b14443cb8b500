package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
)

// README.md describes the format.
const (
	magic         = "VBTREPLG"
	formatVersion = 1
	headerSize    = len(magic) + 4
	recordHead    = 32
	maxEntry      = 1 << 20
)

type recordKind uint32

const (
	entryRecord recordKind = 1 + iota
	promiseRecord
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("it is damaged; move it away, and the writer will copy the log from the other replicas")
)

type record struct {
	kind         recordKind
	term, number uint64
	data         []byte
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
	opened, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	f := &file{File: opened}
	if err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		err = fmt.Errorf("is another replica using it? %w", err)
	} else if err = f.scan(found); err == nil {
		err = errors.Join(f.Truncate(f.size.Load()), f.sync(), syncDir(filepath.Dir(path)))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return f, nil
}

// scan stops before a last record that a crash has cut short. That was never acknowledged.
func (f *file) scan(found func(record, int64) error) error {
	in, header, own := bufio.NewReader(f), make([]byte, headerSize), le.AppendUint32([]byte(magic), formatVersion)
	f.size.Store(int64(headerSize))
	switch n, err := io.ReadFull(in, header); {
	case cutShort(err) && bytes.HasPrefix(own, header[:n]):
		_, err = f.WriteAt(own, 0)
		return err
	case err != nil && !cutShort(err):
		return err
	case err != nil || !bytes.HasPrefix(header, []byte(magic)):
		return errors.New("it is no log; give a replica's file or a new name")
	case !bytes.Equal(header, own):
		return fmt.Errorf("it has format version %d, and this program reads version %d; upgrade it", le.Uint32(header[len(magic):]), formatVersion)
	}
	for {
		r, err := readRecord(in)
		if cutShort(err) {
			return nil
		}
		if err == nil {
			err = found(r, f.size.Load())
		}
		if err != nil {
			return fmt.Errorf("at byte %d: %w", f.size.Load(), err)
		}
		f.size.Add(int64(recordHead + len(r.data)))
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
	b := make([]byte, 4, recordHead+len(r.data))
	b = le.AppendUint32(le.AppendUint32(b, crc32.Checksum(r.data, castagnoli)), uint32(len(r.data)))
	b = le.AppendUint64(le.AppendUint64(le.AppendUint32(b, uint32(r.kind)), r.term), r.number)
	le.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	offset := f.size.Load()
	if _, err := f.WriteAt(append(b, r.data...), offset); err != nil {
		return 0, errors.Join(err, f.Truncate(offset))
	}
	f.size.Add(int64(recordHead + len(r.data)))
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
