package fabric

import (
	"runtime"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/cc"
)

const (
	// threadWork is how many hops a window needs for each thread that is to help with it.
	threadWork = 200
	// A window is often over sooner than a thread could be woken. So one that has nothing to do
	// looks so many times, for some 500 µs, before it sleeps or ends.
	looks = 5000
)

// A threadPool is the threads that run partitions. The first is the caller's.
type threadPool struct {
	threads []*thread
	current atomic.Pointer[window]
	// work is the hops of the last window, and hops those of all.
	work, hops uint64
}

type thread struct {
	// calendar serves each partition in turn, and so stays in the core's cache.
	calendar calendar
	running  atomic.Bool
}

type window struct {
	number     uint
	start, end cc.Time
	threads    int
	// left counts the partitions that have yet to end, and the last closes done.
	left atomic.Int32
	done chan struct{}
}

func (n *Network) runWindow(start, end cc.Time) {
	w := &window{number: 1, start: start, end: end, threads: max(min(len(n.threads), int(n.work/threadWork)), 1), done: make(chan struct{})}
	if last := n.current.Load(); last != nil {
		w.number = last.number + 1
	}
	w.left.Store(int32(len(n.partitions)))
	n.current.Store(w)
	for i := 1; i < w.threads; i++ {
		if !n.threads[i].running.Swap(true) {
			go n.help(i)
		}
	}
	n.share(w, 0)
	for i := 0; i < looks && w.left.Load() > 0; i++ {
		runtime.Gosched()
	}
	<-w.done
	hops := n.Counters().Hops
	n.work, n.hops = hops-n.hops, hops
}

// help may miss a window, whose partitions the other threads then take.
func (r *runner) help(index int) {
	defer r.threads[index].running.Store(false)
	var last *window
	for i := 0; i < looks; i++ {
		if w := r.current.Load(); w != last && index < w.threads {
			r.share(w, index)
			last, i = w, 0
		}
		runtime.Gosched()
	}
}

// share gives each thread the same partitions as in the last window, since its cache may still
// hold them. One that is done goes on to those that the others have yet to run.
func (r *runner) share(w *window, thread int) {
	count := len(r.partitions)
	first, end := thread*count/w.threads, (thread+1)*count/w.threads
	for i := range count {
		index := first + i
		if index >= end {
			index = (end - 1 - i + count) % count // from the far end of another's
		}
		if p := r.partitions[index]; p.claimed.CompareAndSwap(uint64(w.number-1), uint64(w.number)) {
			p.run(&r.threads[thread].calendar, w.number, w.start, w.end)
			if w.left.Add(-1) == 0 {
				close(w.done)
			}
		}
	}
}
