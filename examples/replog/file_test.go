package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// entries returns a replica's log, in which entry n is at n-1.
func (r *replica) entries() (log []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.index[1:] {
		log = append(log, string(must(r.file.read(p.offset)).data))
	}
	return log
}

func openBytes(t *testing.T, content []byte) (*replica, error) {
	path := filepath.Join(t.TempDir(), "log")
	check(os.WriteFile(path, content, 0o600))
	r, err := openReplica(path)
	if err == nil {
		t.Cleanup(func() { _ = r.file.Close() })
	}
	return r, err
}

// The file has a promise, three entries of term 1, another promise, and a new second entry.
func version1() []byte { return must(os.ReadFile("testdata/v1.log")) }

func TestVersion1Opens(t *testing.T) {
	r := must(openBytes(t, version1()))
	term, number, err := r.Position()
	if got := r.entries(); err != nil || term != 2 || number != 2 || r.promise != (rpc.Promise{Term: 2, Complete: true}) || !slices.Equal(got, []string{"one\n", "again\n"}) {
		t.Errorf("it has %q up to %d of term %d, and the promise %+v", got, number, term, r.promise)
	}
}

func TestARecordThatWasCutShortIsDropped(t *testing.T) {
	whole := version1()
	for _, c := range []struct{ size, entries int }{{0, 0}, {5, 0}, {headerSize, 0}, {len(whole) - 1, 3}, {len(whole) - 20, 3}} {
		r := must(openBytes(t, whole[:c.size]))
		check(r.writeLocking(record{entryRecord, 3, r.last() + 1, []byte("x")}))
		if got := must(openBytes(t, must(os.ReadFile(r.file.Name())))).entries(); len(got) != c.entries+1 {
			t.Errorf("after %d bytes and an append it has %q", c.size, got)
		}
	}
}

// longLog has entries of these sizes, and no promise.
func longLog(t *testing.T, sizes ...int) []byte {
	r := must(openBytes(t, nil))
	for i, size := range sizes {
		check(r.writeLocking(record{entryRecord, 1, uint64(i + 1), bytes.Repeat([]byte("x"), size)}))
	}
	return must(os.ReadFile(r.file.Name()))
}

func TestATailThatAPowerCutZeroedIsDropped(t *testing.T) {
	// The second record starts at 500, and the third at 1532.
	whole := longLog(t, 456, 1000, 700)
	for zerosFrom, entries := range map[int]int{headerSize: 0, 500: 1, 512: 1, 1024: 1, 1532: 2, 1536: 2, 2048: 2, len(whole): 3} {
		for _, size := range []int{len(whole), len(whole) + 5000} {
			torn := make([]byte, size)
			copy(torn, whole[:zerosFrom])
			r, err := openBytes(t, torn)
			if err != nil || r.last() != uint64(entries) {
				t.Fatalf("zeros from %d to %d gave %d entries and %v, want %d", zerosFrom, size, r.last(), err, entries)
			}
			check(r.writeLocking(record{entryRecord, 2, r.last() + 1, []byte("y")}))
			if got := must(openBytes(t, must(os.ReadFile(r.file.Name())))).entries(); len(got) != entries+1 {
				t.Errorf("after zeros from %d and an append it has %d entries", zerosFrom, len(got))
			}
		}
	}
	if r, err := openBytes(t, make([]byte, headerSize)); err != nil || r.last() != 0 {
		t.Errorf("a header of zeros gave %v", err)
	}
	clear(whole[512:1024])
	if _, err := openBytes(t, whole); !errors.Is(err, errDamaged) {
		t.Errorf("zeros before a whole record gave %v", err)
	}
}

func TestDamageIsRefusedAndLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	for i := range version1() {
		damaged, want := version1(), "replog salvage"
		damaged[i] ^= 0x10
		if i < len(magic) {
			want = "no log"
		} else if i < headerSize {
			want = "format version"
		}
		check(os.WriteFile(path, damaged, 0o600))
		if _, err := openReplica(path); err == nil || !strings.Contains(err.Error(), want) || !slices.Equal(must(os.ReadFile(path)), damaged) {
			t.Fatalf("damage at byte %d gave %v", i, err)
		}
	}
}

func TestNoEntryFollowsOneThatWasLeftOut(t *testing.T) {
	r := must(openBytes(t, version1()))
	writable := r.file.File
	r.file.File = must(os.Open(writable.Name()))
	if r.writeLocking(record{entryRecord, 3, 2, []byte("replaces the second")}) == nil {
		t.Fatal("a file that is open for reading took an entry")
	}
	check(r.file.Close())
	r.file.File = writable
	if err := r.writeLocking(record{entryRecord, 3, 3, []byte("third")}); err == nil {
		t.Errorf("the log is %q", r.entries())
	}
}

func TestAFileHasOneReplica(t *testing.T) {
	if _, err := openReplica(must(openBytes(t, nil)).file.Name()); err == nil || !strings.Contains(err.Error(), "another replica") {
		t.Errorf("a second replica got %v", err)
	}
}

func TestAppendsShareAnFsync(t *testing.T) {
	const appends = 50
	c := newCluster(t, 1)
	w := must(openWriter(t.Context(), c.Targets("tcp")))
	defer w.close()
	var syncs int
	c.disks.Lock()
	c.onSync = func() error {
		syncs++
		testutil.Eventually(t, "the other appends", func() bool { return len(c.replicas[0].entries()) == appends })
		return nil
	}
	c.disks.Unlock()
	var appending sync.WaitGroup
	for range appends {
		appending.Go(func() { must(w.append(t.Context(), []byte("x")).wait()) })
	}
	appending.Wait()
	c.disks.Lock()
	defer c.disks.Unlock()
	if syncs > 2 {
		t.Errorf("%d appends took %d syncs", appends, syncs)
	}
}

func TestAFailedFsyncIsForGood(t *testing.T) {
	c, failure := newCluster(t, 1), errors.New("on purpose")
	f := c.replicas[0].file
	for _, result := range []error{failure, nil} {
		c.onSync = func() error { return result }
		must(f.append(record{kind: promiseRecord}))
		if err := f.sync(); !errors.Is(err, failure) {
			t.Errorf("sync gave %v", err)
		}
	}
}
