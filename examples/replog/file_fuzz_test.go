package main

import (
	"bytes"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// FuzzLogFile opens any file as a replica's. One that is refused must be left as it is. One that opens
// may lose only its end, and each of its entries must then be readable. A fuzzer finds no checksums,
// so they can be put right.
func FuzzLogFile(f *testing.F) {
	header := le.AppendUint32([]byte(magic), formatVersion)
	unchecked := func(kind recordKind, number uint64, data string) []byte {
		b := le.AppendUint32(le.AppendUint32(make([]byte, 8), uint32(len(data))), uint32(kind))
		return append(le.AppendUint64(le.AppendUint64(b, 1), number), data...)
	}
	log := slices.Concat(header, unchecked(promiseRecord, 1, ""), unchecked(entryRecord, 1, "one"), unchecked(entryRecord, 2, "two"), unchecked(entryRecord, 2, "again"))
	f.Add(log, true)
	f.Add(log, false)
	f.Add(log[:len(log)-2], true)
	f.Add(header[:5], false)
	path := filepath.Join(f.TempDir(), "log")
	f.Fuzz(func(t *testing.T, content []byte, mend bool) {
		content = bytes.Clone(content)
		for rest := content[min(len(content), headerSize):]; mend && len(rest) >= recordHead; {
			end := recordHead + int(min(le.Uint32(rest[8:]), uint32(len(rest)-recordHead)))
			le.PutUint32(rest[4:], crc32.Checksum(rest[recordHead:end], castagnoli))
			le.PutUint32(rest, crc32.Checksum(rest[4:recordHead], castagnoli))
			rest = rest[end:]
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		r, err := openReplica(path)
		left, _ := os.ReadFile(path) // it is then wrong
		if err != nil {
			if !bytes.Equal(left, content) {
				t.Errorf("it changed a file that it refused with %v", err)
			}
			return
		}
		defer r.file.Close()
		if !bytes.HasPrefix(content, left) && !bytes.Equal(left, header) {
			t.Errorf("the file became %x", left)
		}
		for i, at := range r.index[1:] {
			if entry, err := r.file.read(at.offset); err != nil || entry.number != uint64(i+1) {
				t.Errorf("entry %d reads as %+v, %v", i+1, entry, err)
			}
		}
	})
}
