package serde_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"
	"pgregory.net/rapid"

	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

// Slots of fixture.All, counted from the schema.
const (
	allFlag, allI16, allU64, allF64, allLevel        = 0, 3, 8, 10, 12
	allName, allPoint, allPayloadType, allPayload    = 15, 16, 19, 20
	allData, allDoubles, allNames, allPuts, allSlots = 21, 23, 25, 27, 28
)

// subset returns the fields of m that upstreamBuildAll and upstreamReadAll know.
func subset(m *fixture.All) *fixture.All {
	s := fixture.NewAll()
	s.Flag, s.I16, s.U64, s.F64, s.Level, s.Name, s.Point = m.Flag, m.I16, m.U64, m.F64, m.Level, m.Name, m.Point
	s.Data, s.Doubles, s.Names, s.Puts = m.Data, m.Doubles, m.Names, m.Puts
	if put, ok := m.Payload.(*fixture.Put); ok {
		s.Payload = put
	}
	return s
}

func TestUpstreamReadsWhatWeBuild(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := anyAll.Draw(t, "message")
		buf := marshal(t, m)
		if !flatbuffers.BufferHasIdentifier(buf, "FIXT") {
			t.Fatal("the file identifier is missing")
		}
		got := upstreamReadAll(t, flatbuffers.Table{Bytes: buf, Pos: flatbuffers.GetUOffsetT(buf)})
		if !reflect.DeepEqual(got, subset(m)) {
			t.Fatalf("upstream reads %+v", got)
		}
	})
}

func TestWeReadWhatUpstreamBuilds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := subset(anyAll.Draw(t, "message"))
		buf := upstream(func(b *flatbuffers.Builder) flatbuffers.UOffsetT { return upstreamBuildAll(b, m) })
		if got := verify(t, fixture.VerifyAll, buf).Unpack(); !reflect.DeepEqual(got, m) {
			t.Fatalf("we read %+v", got)
		}
	})
}

// TestFlatcReadsOurJSON has flatc encode what views print, which checks the
// printer and, against the C++ builder, the layout of every kind of field.
func TestFlatcReadsOurJSON(t *testing.T) {
	dir := t.TempDir()
	var messages []*fixture.All
	var paths []string
	for seed := range 40 {
		m := anyAll.Example(seed)
		messages = append(messages, m)
		paths = append(paths, writeFile(t, dir, fmt.Sprint(seed, ".json"), []byte(verify(t, fixture.VerifyAll, marshal(t, m)).String())))
	}
	flatc(t, dir, "--binary", paths...)
	for seed, want := range messages {
		if got := verify(t, fixture.VerifyAll, readFile(t, dir, fmt.Sprint(seed, ".bin"))).Unpack(); !reflect.DeepEqual(got, want) {
			t.Errorf("seed %d: got %+v, want %+v", seed, got, want)
		}
	}
}

func TestFlatcReadsWhatWeBuild(t *testing.T) {
	want := sample()
	want.Data = make([]byte, 1000)
	m := *want
	m.Put = verify(t, fixture.VerifyPut, marshal(t, want.Put)).Forward()
	dir := t.TempDir()
	flatc(t, dir, "--json", "--", writeFile(t, dir, "m.bin", marshal(t, &m)))
	flatc(t, dir, "--binary", filepath.Join(dir, "m.json"))
	if got := verify(t, fixture.VerifyAll, readFile(t, dir, "m.bin")); !reflect.DeepEqual(got.Unpack(), want) {
		t.Errorf("flatc read %v", got)
	}
}

func flatc(t *testing.T, dir, mode string, args ...string) {
	t.Helper()
	flatctest.Run(t, append([]string{mode, "--strict-json", "-o", dir, "internal/fixture/fixture.fbs"}, args...)...)
}

func writeFile(t *testing.T, dir, name string, content []byte) (path string) {
	t.Helper()
	path = filepath.Join(dir, name)
	if err := os.WriteFile(path, content, 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t *testing.T, dir, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// The rest does with upstream's API what flatc's Go code would.

func upstreamBuildPut(b *flatbuffers.Builder, m *fixture.Put) flatbuffers.UOffsetT {
	var value flatbuffers.UOffsetT
	if m.Value != nil {
		value = b.CreateByteVector(m.Value)
	}
	key := b.CreateString(m.Key)
	b.StartObject(4)
	b.PrependUint64Slot(2, m.Version, 0)
	b.PrependUOffsetTSlot(1, value, 0)
	b.PrependUOffsetTSlot(0, key, 0)
	b.PrependBoolSlot(3, m.Sync, false)
	return b.EndObject()
}

func upstreamBuildAll(b *flatbuffers.Builder, m *fixture.All) flatbuffers.UOffsetT {
	var objects [allSlots]flatbuffers.UOffsetT
	objects[allName] = b.CreateString(m.Name)
	if m.Data != nil {
		objects[allData] = b.CreateByteVector(m.Data)
	}
	if m.Doubles != nil {
		b.StartVector(8, len(m.Doubles), 8)
		for _, d := range slices.Backward(m.Doubles) {
			b.PrependFloat64(d)
		}
		objects[allDoubles] = b.EndVector(len(m.Doubles))
	}
	objects[allNames] = upstreamBuildOffsets(b, m.Names, (*flatbuffers.Builder).CreateSharedString)
	objects[allPuts] = upstreamBuildOffsets(b, m.Puts, upstreamBuildPut)
	if m.Payload != nil {
		objects[allPayload] = upstreamBuildPut(b, m.Payload.(*fixture.Put))
	}

	b.StartObject(allSlots)
	for slot, object := range objects {
		b.PrependUOffsetTSlot(slot, object, 0)
	}
	if m.Payload != nil {
		b.PrependByteSlot(allPayloadType, 1, 0)
	}
	if p := m.Point; p != nil {
		b.Prep(8, 24)
		b.Pad(7)
		b.PrependBool(p.On)
		b.PrependFloat64(p.X)
		b.Pad(7)
		b.PrependInt8(p.Tag)
		b.PrependStructSlot(allPoint, b.Offset(), 0)
	}
	b.PrependBoolSlot(allFlag, m.Flag, true)
	b.PrependInt16Slot(allI16, m.I16, 0)
	b.PrependUint64Slot(allU64, m.U64, 1<<64-1)
	b.PrependFloat64Slot(allF64, m.F64, 0)
	b.PrependInt16Slot(allLevel, int16(m.Level), 300)
	return b.EndObject()
}

func upstreamBuildOffsets[T any](b *flatbuffers.Builder, s []T, build func(*flatbuffers.Builder, T) flatbuffers.UOffsetT) flatbuffers.UOffsetT {
	if s == nil {
		return 0
	}
	var offsets []flatbuffers.UOffsetT
	for _, element := range s {
		offsets = append(offsets, build(b, element))
	}
	return b.CreateVectorOfTables(offsets)
}

func entry(slot int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*slot) }

func upstreamBytes(t flatbuffers.Table, slot int) []byte {
	if o := t.Offset(entry(slot)); o != 0 {
		return t.ByteVector(t.Pos + flatbuffers.UOffsetT(o))
	}
	return nil
}

func upstreamVector[T any](t flatbuffers.Table, slot, size int, read func(flatbuffers.UOffsetT) T) []T {
	o := flatbuffers.UOffsetT(t.Offset(entry(slot)))
	if o == 0 {
		return nil
	}
	s := make([]T, t.VectorLen(o))
	for i := range s {
		s[i] = read(t.Vector(o) + flatbuffers.UOffsetT(i*size))
	}
	return s
}

func upstreamReadAll(test *rapid.T, t flatbuffers.Table) *fixture.All {
	// Readers in C++ need the alignment that the schema implies.
	aligned := func(pos, align flatbuffers.UOffsetT) flatbuffers.UOffsetT {
		if pos%align != 0 {
			test.Fatalf("byte %d is not aligned to %d", pos, align)
		}
		return pos
	}
	field := func(slot int) flatbuffers.UOffsetT { return flatbuffers.UOffsetT(t.Offset(entry(slot))) }
	put := func(ref flatbuffers.UOffsetT) *fixture.Put {
		p := flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(ref)}
		return &fixture.Put{
			Key: string(upstreamBytes(p, 0)), Value: upstreamBytes(p, 1),
			Version: p.GetUint64Slot(entry(2), 0), Sync: p.GetBoolSlot(entry(3), false),
		}
	}

	m := fixture.NewAll()
	m.Flag = t.GetBoolSlot(entry(allFlag), true)
	m.I16 = t.GetInt16Slot(entry(allI16), 0)
	m.U64 = t.GetUint64Slot(entry(allU64), 1<<64-1)
	m.F64 = t.GetFloat64Slot(entry(allF64), 0)
	m.Level = fixture.Level(t.GetInt16Slot(entry(allLevel), 300))
	m.Name = string(upstreamBytes(t, allName))
	m.Data = upstreamBytes(t, allData)
	if m.Data != nil {
		aligned(t.Vector(field(allData)), 16)
	}
	m.Doubles = upstreamVector(t, allDoubles, 8, func(pos flatbuffers.UOffsetT) float64 { return t.GetFloat64(aligned(pos, 8)) })
	m.Names = upstreamVector(t, allNames, 4, t.String)
	m.Puts = upstreamVector(t, allPuts, 4, put)
	if o := field(allPoint); o != 0 {
		pos := aligned(t.Pos+o, 8)
		m.Point = &fixture.Point{Tag: t.GetInt8(pos), X: t.GetFloat64(pos + 8), On: t.GetBool(pos + 16)}
	}
	if t.GetByteSlot(entry(allPayloadType), 0) == 1 {
		m.Payload = put(t.Pos + field(allPayload))
	}
	return m
}
