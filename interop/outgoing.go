package interop

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// emptyTable is what nil means to verbatim-gen. To gRPC, nil is no bytes at all.
type emptyTable struct{}

// outgoing returns what gRPC is to send for a method that has no stubs of gRPC's.
func outgoing(m *rpc.Method, codec rpc.Codec, v any) (any, error) {
	if m.Request == nil {
		return &coded{codec: codec, value: v}, nil
	}
	switch v.(type) {
	case nil:
		return emptyTable{}, nil
	case serde.Message:
		return v, nil
	}
	return nil, status.Errorf(codes.Internal, "an interceptor passed on a value of type %T, which is not what the method takes or gives", v)
}

// isFlat reports whether v is a FlatBuffer to send.
func isFlat(v any) bool {
	switch v.(type) {
	case emptyTable, serde.Message, *flatbuffers.Builder:
		return true
	}
	return false
}

var builders = sync.Pool{New: func() any { return new(serde.Builder) }}

// flatSegments encodes v, if it is a FlatBuffer. The segments refer to v's memory, and
// are valid until release, which is never nil.
func flatSegments(v any) (segments [][]byte, release func(), err error) {
	if b, ok := v.(*flatbuffers.Builder); ok {
		data, err := finishedBytes(b)
		return [][]byte{data}, func() {}, err
	}
	if !isFlat(v) {
		return nil, func() {}, nil
	}
	b := builders.Get().(*serde.Builder)
	m, _ := v.(serde.Message)
	segments, err = b.Build(m)
	return segments, func() { b.Reset(); builders.Put(b) }, err
}

func finishedBytes(b *flatbuffers.Builder) (data []byte, err error) {
	defer func() { // a Builder has no other way to say so
		if recover() != nil {
			err = errors.New("the *flatbuffers.Builder is nil or unfinished; call its Finish")
		}
	}()
	return b.FinishedBytes(), nil
}

// copies has a size for each power of two. gRPC's own pool clears and holds a whole
// MiB for anything over 32 KiB.
var copies, _ = mem.NewBinaryTieredBufferPool(11, 12, 13, 14, 15, 16, 17, 18, 19, 20) // it fails on absurd sizes

// copyFlat encodes a FlatBuffer into memory of its own.
func copyFlat(v any) (mem.BufferSlice, error) {
	segments, release, err := flatSegments(v)
	defer release()
	if err != nil {
		return nil, err
	}
	data := make(mem.BufferSlice, len(segments))
	for i, segment := range segments {
		data[i] = mem.Copy(segment, copies)
	}
	return data, nil
}

// detach frees data, and returns a copy of it.
func detach(data mem.BufferSlice) mem.BufferSlice {
	defer data.Free()
	out := make(mem.BufferSlice, len(data))
	for i, buffer := range data {
		out[i] = mem.Copy(buffer.ReadOnlyData(), copies)
	}
	return out
}

// lendFlat encodes a FlatBuffer with its large segments where they lie. It calls freed
// when the result no longer refers to v's memory, even if it fails.
func lendFlat(v any, freed func()) (mem.BufferSlice, error) {
	segments, release, err := flatSegments(v)
	end := func() { release(); freed() }
	if err != nil {
		end()
		return nil, err
	}
	return lend(segments, end), nil
}

// lend gives gRPC segments where they lie, and calls end when it has finished with them.
func lend(segments [][]byte, end func()) mem.BufferSlice {
	l := &loan{end: sync.OnceFunc(end)}
	l.buffers.Store(1)
	defer l.Put(nil)
	data := make(mem.BufferSlice, len(segments))
	for i, segment := range segments {
		// gRPC does not say when it has finished with a small buffer.
		if mem.IsBelowBufferPoolingThreshold(len(segment)) {
			data[i] = mem.Copy(segment, copies)
			continue
		}
		l.buffers.Add(1)
		data[i] = mem.NewBuffer(&segment, l)
	}
	if l.buffers.Load() > 1 {
		// gRPC leaves a broken connection's buffers to the garbage collector.
		runtime.AddCleanup(l, func(end func()) { end() }, l.end)
	}
	return data
}

// A loan is memory that gRPC holds in some buffers. It poses as their pool,
// to hear when each is freed.
type loan struct {
	buffers atomic.Int32
	end     func()
}

func (*loan) Get(n int) *[]byte { return new(make([]byte, n)) }

func (l *loan) Put(*[]byte) {
	if l.buffers.Add(-1) == 0 {
		l.end()
	}
}
