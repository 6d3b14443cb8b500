package flatctest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A Sample is a random schema, from which random messages can be drawn. It
// shares no code with the parser that it tests.
type Sample struct {
	// Schema is the text of the .fbs file. Its root type is Root.
	Schema, Root string

	rand                           *rand.Rand
	enums, structs, unions, tables []*typ
}

// A typ is any type but a vector or an array.
type typ struct {
	name   string
	class  class
	bits   int // of a scalar
	signed bool

	values  []string // of an enum, or the aliases of a union
	flags   bool
	members []*typ   // of a union
	fields  []*field // of a struct or table
}

type class uint8

const (
	boolean class = iota
	integer
	float
	enum
	record
	text
	table
	union
)

type field struct {
	name   string
	typ    *typ
	vector bool
	length int // of an array

	key, required, deprecated, hashed, flex, defaultNaN bool
	nested                                              *typ
}

var (
	stringType = &typ{name: "string", class: text}
	byteType   = &typ{name: "ubyte", class: integer, bits: 8}
	integers   = []*typ{
		byteType, {name: "ushort", class: integer, bits: 16}, {name: "uint32", class: integer, bits: 32}, {name: "ulong", class: integer, bits: 64},
		{name: "int8", class: integer, bits: 8, signed: true}, {name: "short", class: integer, bits: 16, signed: true},
		{name: "int", class: integer, bits: 32, signed: true}, {name: "long", class: integer, bits: 64, signed: true},
	}
	scalars = append([]*typ{{name: "bool"}, {name: "float", class: float, bits: 32}, {name: "double", class: float, bits: 64}}, integers...)

	// Several of these mean something to Go or to generated code.
	fieldNames = strings.Fields("a b chunk_id type func range string unpack forward error has_a a_bytes a_by_key map x1 value read_byte len")
)

func pick[T any](s *Sample, from []T) T { return from[s.rand.IntN(len(from))] }

func (s *Sample) oneIn(n int) bool { return s.rand.IntN(n) == 0 }

// NewSample returns the schema that a seed stands for. Its namespaces start with
// one that is named after the seed.
func NewSample(seed uint64) *Sample {
	s := &Sample{rand: rand.New(rand.NewPCG(seed, 0))}
	declare := func(class class, stem string, most int) (types []*typ) {
		for i := range 1 + s.rand.IntN(most) {
			namespace := fmt.Sprint("n", seed, pick(s, []string{"", ".a", ".a.b", ".c"}))
			types = append(types, &typ{name: fmt.Sprintf("%s.%s%d", namespace, stem, i), class: class})
		}
		return types
	}
	s.enums, s.structs = declare(enum, "Enum", 3), declare(record, "Struct", 3)
	s.unions, s.tables = declare(union, "Union", 2), declare(table, "Table", 4)
	for i, t := range s.enums {
		s.define(t, "enum", s.enumBody(t, i))
	}
	for i, t := range s.structs {
		s.define(t, "struct", s.structBody(t, s.structs[:i]))
	}
	for _, t := range s.unions {
		s.define(t, "union", s.unionBody(t))
	}
	for i, t := range s.tables {
		s.define(t, "table", s.tableBody(t, s.tables[i+1:]))
	}
	s.Root = s.tables[0].name
	s.Schema += "root_type " + s.Root + ";\n"
	if s.oneIn(2) {
		s.Schema += "file_identifier \"RAND\";\n"
	}
	return s
}

func (s *Sample) define(t *typ, keyword, body string) {
	dot := strings.LastIndexByte(t.name, '.')
	s.Schema += fmt.Sprintf("namespace %s;\n%s %s %s\n", t.name[:dot], keyword, t.name[dot+1:], body)
}

func (s *Sample) enumBody(t *typ, index int) string {
	base := pick(s, integers)
	t.bits, t.signed, t.flags = base.bits, base.signed, !base.signed && s.oneIn(2)
	numbers := []int{0, 1 + s.rand.IntN(3), 4 + s.rand.IntN(3), 127}
	attribute := ""
	if t.flags {
		numbers[3], attribute = t.bits-1, " (bit_flags)"
	} else if t.signed {
		numbers[2] = -128
	}
	var values []string
	for _, i := range s.rand.Perm(len(numbers)) {
		t.values = append(t.values, fmt.Sprint("V", index, "_", i))
		values = append(values, fmt.Sprint(t.values[len(values)], " = ", numbers[i]))
	}
	return ": " + base.name + attribute + " { " + strings.Join(values, ", ") + " }"
}

func (s *Sample) structBody(t *typ, earlier []*typ) string {
	body, keyed := "{", s.oneIn(2)
	if s.oneIn(4) || slices.ContainsFunc(earlier, func(t *typ) bool { return t.bits > 0 }) && s.oneIn(2) {
		t.bits, body = 256, "(force_align: 32) {"
	}
	for _, i := range s.rand.Perm(len(fieldNames))[:1+s.rand.IntN(4)] {
		f := &field{name: fieldNames[i], typ: pick(s, pick(s, [][]*typ{scalars, slices.Concat(s.enums, earlier)}))}
		written, attribute := f.typ.name, ""
		switch {
		case s.oneIn(4):
			f.length = 1 + s.rand.IntN(3)
			written = fmt.Sprintf("[%s:%d]", written, f.length)
		case keyed && f.typ.class != record:
			f.key, keyed, attribute = true, false, " (key)"
		}
		t.fields = append(t.fields, f)
		body += fmt.Sprintf(" %s: %s%s;", f.name, written, attribute)
	}
	return body + " }"
}

func (s *Sample) unionBody(t *typ) string {
	var members []string
	for i := range 1 + s.rand.IntN(5) {
		member := pick(s, pick(s, [][]*typ{s.tables, s.tables, s.structs, {stringType}}))
		t.values, t.members = append(t.values, fmt.Sprint("M", i)), append(t.members, member)
		members = append(members, fmt.Sprintf("M%d: %s = %d", i, member.name, 1+50*i))
	}
	return "{ " + strings.Join(members, ", ") + " }"
}

// tableBody requires only later tables, so that a finite message exists.
func (s *Sample) tableBody(t *typ, later []*typ) string {
	var lines []string
	id, explicit, keyed := -1, s.oneIn(2), s.oneIn(2)
	for _, i := range s.rand.Perm(len(fieldNames))[:2+s.rand.IntN(10)] {
		f := &field{name: fieldNames[i], vector: s.oneIn(3)}
		f.typ = pick(s, pick(s, [][]*typ{scalars, scalars, s.enums, s.structs, s.unions, s.tables, {stringType}, {byteType}}))
		f.key = keyed && !f.vector && (f.typ.class < record || f.typ.class == text) && s.oneIn(2)
		keyed = keyed && !f.key
		written, attributes := s.fieldType(f, later)
		id++
		if f.typ.class == union {
			id++
		}
		if explicit {
			attributes = append(attributes, fmt.Sprint("id: ", id))
		}
		if len(attributes) > 0 {
			written += " (" + strings.Join(attributes, ", ") + ")"
		}
		t.fields, lines = append(t.fields, f), append(lines, "  "+f.name+": "+written+";\n")
	}
	if explicit {
		s.rand.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	}
	return "{\n" + strings.Join(lines, "") + "}"
}

// fieldType gives f its default and its attributes, and returns them as written.
func (s *Sample) fieldType(f *field, later []*typ) (written string, attributes []string) {
	t := f.typ
	written = t.name
	switch {
	case f.vector:
		written = "[" + written + "]"
	case t.class < record && !f.key && s.oneIn(4):
		written += " = null"
	case t.class < record && s.oneIn(2):
		value := s.scalar(t, anyKey)
		if !strings.Contains(value, " ") && s.oneIn(2) {
			value = strings.Trim(value, `"`)
		}
		written, f.defaultNaN = written+" = "+value, strings.Contains(value, "nan")
	case t.class == text && !f.key && s.oneIn(3):
		written += ` = "d\"é"`
	}
	switch {
	case f.key:
		attributes = append(attributes, "key")
	case s.oneIn(10):
		f.deprecated, attributes = true, append(attributes, "deprecated")
	case s.oneIn(4) && (f.vector && t != byteType || t.class == text || t.class == record || slices.Contains(later, t)):
		f.required, attributes = true, append(attributes, "required")
	}
	switch {
	case f.vector && t == byteType && s.oneIn(3):
		f.nested = pick(s, s.tables)
		attributes = append(attributes, `nested_flatbuffer: "`+f.nested.name+`"`)
	case f.vector && t == byteType && s.oneIn(2):
		f.flex, attributes = true, append(attributes, "flexbuffer")
	case f.vector && s.oneIn(4):
		attributes = append(attributes, fmt.Sprint("force_align: ", 8<<s.rand.IntN(3)))
	case t.class == integer && t.bits >= 32 && !f.key && s.oneIn(4):
		f.hashed, attributes = true, append(attributes, fmt.Sprintf(`hash: "%s_%d"`, pick(s, []string{"fnv1", "fnv1a"}), t.bits))
	}
	return written, attributes
}
