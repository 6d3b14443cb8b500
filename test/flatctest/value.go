package flatctest

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Message returns a random value of the root type, in flatc's dialect of JSON.
//
// It keeps to what flatc can judge. Floats need at most six decimals. The keys in
// a vector differ, since flatc's sort is not stable. A vector of unions has no
// NONE. Names of values have quotes, which a nested FlatBuffer needs.
//
// It also keeps to what Unpack preserves: no string field is empty, no deprecated
// field is set, and none is NaN if that is its default, which flatc would store.
func (s *Sample) Message() string {
	const depth = 3
	return s.value(s.tables[0], depth, anyKey)
}

// anyKey is the rank of a value that is not in a vector. In one, each has its own
// rank, of at most maxRank, which decides its key.
const anyKey, maxRank = -1, 3

func (s *Sample) value(t *typ, depth, rank int) string {
	switch t.class {
	case text:
		return s.string(rank)
	case record, table:
		return s.object(t, depth, rank)
	default:
		return s.scalar(t, rank)
	}
}

func (s *Sample) string(rank int) string {
	parts := []string{"a", "Z", " ", `\n`, `\"`, `\\`, `\u0001`, `\u007f`, "é", `\u20ac`, "😀", `\ud83d\ude00`, "/*", strings.Repeat("long", 130)}
	text := pick(s, parts)
	for range s.rand.IntN(3) {
		text += pick(s, parts)
	}
	if rank != anyKey {
		text += strconv.Itoa(rank)
	}
	return `"` + text + `"`
}

// scalar returns a value that differs for each rank, as far as the type allows.
func (s *Sample) scalar(t *typ, rank int) string {
	free := rank == anyKey
	if free {
		rank = s.rand.IntN(maxRank + 1)
	}
	switch t.class {
	case boolean:
		return strconv.FormatBool(rank%2 == 1)
	case float:
		if free && s.oneIn(6) {
			return pick(s, []string{`"inf"`, `"-inf"`, `"nan"`, "0", "0x1.8p3", "1e10"})
		}
		return fmt.Sprint(float64(4*(s.rand.IntN(20000)-10000)+rank) / 64)
	case enum:
		if free && t.flags && s.oneIn(2) {
			return `"` + t.values[rank] + " " + pick(s, t.values) + `"`
		}
		return `"` + t.values[rank] + `"`
	}
	// The extremes and small numbers are likelier than chance would make them.
	n := pick(s, []uint64{0, math.MaxUint64, 1 << 63, 1<<63 - 1, s.rand.Uint64()})
	if t.signed {
		return fmt.Sprintf(pick(s, []string{"%d", "%#x", `"%d"`}), int64(n)>>(64-t.bits)&^maxRank|int64(rank))
	}
	return fmt.Sprintf(pick(s, []string{"%d", "%#x"}), n>>(64-t.bits)&^maxRank|uint64(rank))
}

func (s *Sample) object(t *typ, depth, rank int) string {
	var items []string
	order := s.rand.Perm(len(t.fields))
	// flatc gives a union the tag with the highest id so far, so those go in order.
	slices.SortStableFunc(order, func(i, j int) int { return t.unionRank(i) - t.unionRank(j) })
	for _, i := range order {
		f := t.fields[i]
		name, deep := fmt.Sprintf(pick(s, []string{"%s", `"%s"`}), f.name), f.typ.class >= table || f.nested != nil
		switch {
		case f.key:
			items = append(items, name+": "+s.value(f.typ, depth, rank))
		case t.class == table && !f.required && (f.deprecated || s.oneIn(4) || deep && depth <= 0):
		case f.typ.class == union:
			items = append(items, s.union(f, depth))
		default:
			if value := s.field(f, depth); !f.defaultNaN || value != `"nan"` {
				items = append(items, name+": "+value)
			}
		}
	}
	return "{" + strings.Join(items, ",\n") + "}"
}

// unionRank is 0 for a field that is no union, and rises with the id for others.
func (t *typ) unionRank(i int) int {
	if t.fields[i].typ.class != union {
		return 0
	}
	return 1 + i
}

func (s *Sample) field(f *field, depth int) string {
	element := func(rank int) string {
		if f.hashed {
			return pick(s, []string{s.string(anyKey), "1"})
		}
		return s.value(f.typ, depth-1, rank)
	}
	n := f.length
	switch {
	case f.nested != nil:
		return s.value(f.nested, depth-1, anyKey)
	case f.flex:
		return "[" + s.flex(2) + "]"
	case f.vector && f.typ.class < record && s.oneIn(10):
		n = 600 // enough to go by reference
	case f.vector:
		n = s.length(f.typ, depth)
	case n == 0:
		return element(anyKey)
	}
	var elements []string
	for _, rank := range s.rand.Perm(n) {
		if f.typ.fields == nil {
			rank = anyKey
		}
		elements = append(elements, element(rank))
	}
	return "[" + strings.Join(elements, ", ") + "]"
}

// length returns one for a vector of t.
func (s *Sample) length(t *typ, depth int) int {
	most := maxRank + 1
	for _, f := range t.fields {
		if f.key && f.typ.class == boolean {
			most = 2
		}
	}
	if t.class >= table && depth <= 0 {
		most = 0
	}
	return s.rand.IntN(most + 1)
}

// union returns a field's tag and value.
func (s *Sample) union(f *field, depth int) string {
	n, format := 1, "%s_type: %s, %[1]s: %[3]s"
	if f.vector {
		n, format = s.length(f.typ, depth), "%s_type: [%s], %[1]s: [%[3]s]"
	}
	var tags, values []string
	for range n {
		i := s.rand.IntN(len(f.typ.members))
		tags, values = append(tags, strconv.Quote(f.typ.values[i])), append(values, s.value(f.typ.members[i], depth-1, anyKey))
	}
	return fmt.Sprintf(format, f.name, strings.Join(tags, ", "), strings.Join(values, ", "))
}

func (s *Sample) flex(depth int) string {
	switch choice := s.rand.IntN(4); {
	case choice == 0 && depth > 0:
		return "[" + s.flex(depth-1) + ", " + s.flex(depth-1) + "]"
	case choice == 1 && depth > 0:
		return "{z: " + s.flex(depth-1) + `, "a b": ` + s.flex(depth-1) + "}"
	case choice == 2:
		return s.string(anyKey)
	}
	return pick(s, []string{"null", "true", "0", "-300", "1099511627776", "0.25", "3.0", "[]", "{}"})
}
