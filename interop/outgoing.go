package interop

import (
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/mem"

	"github.com/verbatim-rpc/verbatim/serde"
)

// An outgoing is one of verbatim-gen's messages on its way through gRPC, which
// writes it at some time after SendMsg has returned.
type outgoing struct {
	message serde.Message
	// detach has the segments copied, each on its own, since the sender gets its
	// memory back when SendMsg returns.
	detach bool
	// freed, if set, is called when gRPC has finished with the sender's memory.
	// lent says that it has been given some; if not, freed is never called.
	freed func()
	lent  bool
}

// copies has a size for each power of two. gRPC's own pool clears and holds a whole
// MiB for anything over 32 KiB.
var copies, _ = mem.NewBinaryTieredBufferPool(11, 12, 13, 14, 15, 16, 17, 18, 19, 20) // it fails on absurd sizes

var builders = sync.Pool{New: func() any { return new(serde.Builder) }}

func (o *outgoing) marshal() (mem.BufferSlice, error) {
	l := &loan{builder: builders.Get().(*serde.Builder)}
	l.buffers.Store(1)
	defer l.Put(nil)
	segments, err := l.builder.Build(o.message)
	if err != nil {
		return nil, err
	}
	data := make(mem.BufferSlice, len(segments))
	for i, segment := range segments {
		// gRPC does not say when it has finished with a small buffer.
		if o.detach || mem.IsBelowBufferPoolingThreshold(len(segment)) {
			data[i] = mem.Copy(segment, copies)
			continue
		}
		l.buffers.Add(1)
		data[i], o.lent = mem.NewBuffer(&segment, l), true
	}
	if o.lent && o.freed != nil {
		// gRPC leaves a broken connection's buffers to the garbage collector.
		l.freed = sync.OnceFunc(o.freed)
		runtime.AddCleanup(l, func(freed func()) { freed() }, l.freed)
	}
	return data, nil
}

// A loan is a builder whose segments gRPC holds. It poses as their pool, to hear
// when each is freed.
type loan struct {
	builder *serde.Builder
	buffers atomic.Int32
	freed   func()
}

func (*loan) Get(n int) *[]byte { return new(make([]byte, n)) }

func (l *loan) Put(*[]byte) {
	if l.buffers.Add(-1) > 0 {
		return
	}
	l.builder.Reset()
	builders.Put(l.builder)
	if l.freed != nil {
		l.freed()
	}
}
