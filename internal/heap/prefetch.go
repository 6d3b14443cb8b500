package heap

import (
	"reflect"
	"slices"
	"unsafe"
)

const (
	cacheLine = 64
	// Of a slice that is longer than shortSlice, only a small part is likely to be used.
	shortSlice = 8 * cacheLine
)

// Prefetch asks the processor to bring the start of *p into its cache, and does not wait for that. p may be nil.
func Prefetch[T any](p *T) { prefetch(unsafe.Pointer(p), 1) }

// PrefetchAll does the same for all of *p.
func PrefetchAll[T any](p *T) { prefetch(unsafe.Pointer(p), unsafe.Sizeof(*p)) }

// Lines are the addresses of cache lines that are used together. Code that follows pointers waits for one
// miss after another, and a list of them can be fetched at once. It keeps nothing alive, and does no harm
// when it is out of date.
type Lines []uintptr

// Add lists *p, with the short slices that it holds and the start of whatever else it points to.
// Of an array it lists only the start. It reads nothing but *p.
func (l *Lines) Add(p any) { l.add(reflect.ValueOf(p).Elem()) }

func (l *Lines) add(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			l.add(v.Field(i))
		}
		return
	case reflect.Interface:
		if v.Elem().Kind() == reflect.Pointer {
			l.addLine(v.Elem().Pointer())
		}
	case reflect.Pointer, reflect.UnsafePointer:
		l.addLine(v.Pointer())
	case reflect.Slice:
		if size := uintptr(v.Len()) * v.Type().Elem().Size(); size <= shortSlice {
			for offset := uintptr(0); offset < max(size, 1); offset += cacheLine {
				l.addLine(v.Pointer() + offset)
			}
		}
	}
	l.addLine(v.UnsafeAddr())
}

func (l *Lines) addLine(address uintptr) {
	line := address &^ (cacheLine - 1)
	if line != 0 && !slices.Contains((*l)[max(len(*l)-3, 0):], line) {
		*l = append(*l, line)
	}
}

// Prefetch asks for them all.
func (l Lines) Prefetch() { prefetchLines(l) }
