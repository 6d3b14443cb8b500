package reflection

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// A writer turns descriptions back into the schema language.
type writer struct {
	seen    map[string]bool // by full name
	renamed map[string]string
	payload bool // the attribute is used
	// flatc wants each enum, struct and union defined before its use.
	enums, structs, unions, tables []definition
	root                           *serde.Type // the first with a file identifier
}

type definition struct{ keyword, name, body string }

// writeSchema returns a schema that defines a service and all that it uses.
func writeSchema(service string, methods []*rpc.Method) string {
	w := writer{seen: map[string]bool{}}
	text := w.schema(service, methods)
	if renamed := renameHidden(w.seen); len(renamed) > 0 {
		w = writer{seen: map[string]bool{}, renamed: renamed}
		text = w.schema(service, methods)
	}
	return text
}

// renameHidden gives a new name to each type whose full name is the end of
// another's, as T is of a.T: within a, the language has no sure way to name it.
func renameHidden(names map[string]bool) map[string]string {
	ends := map[string]bool{}
	for name := range names {
		for i, c := range name {
			if c == '.' {
				ends[name[i+1:]] = true
			}
		}
	}
	renamed := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if !ends[name] {
			continue
		}
		// The last part becomes unique, so the new name neither hides nor is hidden.
		suffix, last := "_", name[strings.LastIndexByte(name, '.')+1:]
		for names[last+suffix] || ends[last+suffix] {
			suffix += "_"
		}
		renamed[name], ends[last+suffix] = name+suffix, true
	}
	return renamed
}

// name returns what a type is called in the schema.
func (w *writer) name(full string) string { return cmp.Or(w.renamed[full], full) }

func (w *writer) schema(service string, methods []*rpc.Method) string {
	body := "{\n"
	for _, m := range methods {
		_, name := splitMethod(m)
		body += fmt.Sprintf("  %s(%s): %s%s;\n", name, w.table(m.Request), w.table(m.Reply), streaming(m))
	}
	var out strings.Builder
	if w.payload {
		out.WriteString("attribute \"payload\";\n\n")
	}
	current := ""
	for _, d := range slices.Concat(w.enums, w.structs, w.unions, w.tables, []definition{{"rpc_service", service, body + "}"}}) {
		dot := strings.LastIndexByte(d.name, '.')
		if namespace := d.name[:max(dot, 0)]; namespace != current {
			current = namespace
			fmt.Fprintf(&out, "namespace %s;\n\n", namespace)
		}
		fmt.Fprintf(&out, "%s %s %s\n\n", d.keyword, d.name[dot+1:], d.body)
	}
	if w.root != nil {
		fmt.Fprintf(&out, "root_type %s;\nfile_identifier %s;\n\n", w.name(w.root.Name), quote(w.root.Identifier))
	}
	return strings.TrimSuffix(out.String(), "\n")
}

func streaming(m *rpc.Method) string {
	switch {
	case m.ClientStreams && m.ServerStreams:
		return ` (streaming: "bidi")`
	case m.ClientStreams:
		return ` (streaming: "client")`
	case m.ServerStreams:
		return ` (streaming: "server")`
	}
	return ""
}

// isNew reports whether this is the first use of a name.
func (w *writer) isNew(name string) bool {
	seen := w.seen[name]
	w.seen[name] = true
	return !seen
}

var builtinNames = [...]string{
	serde.KindBool: "bool", serde.KindInt8: "byte", serde.KindUint8: "ubyte", serde.KindInt16: "short", serde.KindUint16: "ushort",
	serde.KindInt32: "int", serde.KindUint32: "uint", serde.KindInt64: "long", serde.KindUint64: "ulong",
	serde.KindFloat32: "float", serde.KindFloat64: "double", serde.KindString: "string",
}

// typeName returns the name of a type, and defines it if need be. So do the
// methods that it calls.
func (w *writer) typeName(kind serde.Kind, t *serde.Type, s *serde.StructType, e *serde.EnumType) string {
	switch {
	case e != nil:
		return w.enum(e)
	case kind == serde.KindStruct:
		return w.record(s)
	case kind == serde.KindTable:
		return w.table(t)
	}
	return builtinNames[kind]
}

func (w *writer) enum(e *serde.EnumType) string {
	if !w.isNew(e.Name) {
		return w.name(e.Name)
	}
	body := "{\n"
	for _, v := range e.Values {
		switch {
		case e.Flags:
			body += fmt.Sprintf("  %s = %d,\n", v.Name, bits.TrailingZeros64(uint64(v.Value)))
		case !e.Union:
			body += fmt.Sprintf("  %s = %s,\n", v.Name, scalar(e.Kind, uint64(v.Value)))
		case v.Value != 0:
			body += fmt.Sprintf("  %s: %s = %s,\n", v.Name, w.typeName(v.Kind, v.Table, v.Struct, nil), scalar(e.Kind, uint64(v.Value)))
		}
	}
	body += "}"
	if e.Flags {
		body = "(bit_flags) " + body
	}
	if !e.Union || e.Kind != serde.KindUint8 {
		body = ": " + builtinNames[e.Kind] + " " + body
	}
	if e.Union {
		w.unions = append(w.unions, definition{"union", w.name(e.Name), body})
	} else {
		w.enums = append(w.enums, definition{"enum", w.name(e.Name), body})
	}
	return w.name(e.Name)
}

func (w *writer) record(s *serde.StructType) string {
	if !w.isNew(s.Name) {
		return w.name(s.Name)
	}
	body, natural := "{\n", 1
	for _, f := range s.Fields {
		typ := w.typeName(f.Kind, nil, f.Struct, f.Enum)
		if f.Len > 0 {
			typ = fmt.Sprintf("[%s:%d]", typ, f.Len)
		}
		typ += w.attributes(serde.Field{Key: f.Key, Hash: f.Hash})
		_, align := f.Kind.Layout(f.Struct)
		body, natural = body+"  "+f.Name+": "+typ+";\n", max(natural, align)
	}
	if s.Align > natural {
		body = fmt.Sprintf("(force_align: %d) %s", s.Align, body)
	}
	w.structs = append(w.structs, definition{"struct", w.name(s.Name), body + "}"})
	return w.name(s.Name)
}

func (w *writer) table(t *serde.Type) string {
	if !w.isNew(t.Name) {
		return w.name(t.Name)
	}
	if w.root == nil && t.Identifier != "" {
		w.root = t
	}
	body, next := "{\n", serde.Slot(0)
	deprecateUpTo := func(slot serde.Slot) {
		for ; next < slot; next++ {
			name := fmt.Sprint("deprecated_", next)
			for slices.ContainsFunc(t.Fields, func(f serde.Field) bool { return f.Name == name }) {
				name += "_"
			}
			body += "  " + name + ": ubyte (deprecated);\n"
		}
	}
	for _, f := range t.Fields {
		deprecateUpTo(f.Slot)
		next++
		if isTag := f.Enum != nil && f.Enum.Union && f.Kind != serde.KindUnion; !isTag {
			body += "  " + f.Name + ": " + w.fieldType(f) + w.attributes(f) + ";\n"
		}
	}
	deprecateUpTo(serde.Slot(t.Slots))
	w.tables = append(w.tables, definition{"table", w.name(t.Name), body + "}"})
	return w.name(t.Name)
}

// fieldType returns the type of f with its default.
func (w *writer) fieldType(f serde.Field) string {
	switch typ := w.typeName(f.Kind, f.Table, f.Struct, f.Enum); {
	case f.Vector:
		return "[" + typ + "]"
	case f.Optional:
		return typ + " = null"
	case f.DefaultString != "":
		return typ + " = " + quote(f.DefaultString)
	case f.Default != 0:
		return typ + " = " + scalar(f.Kind, f.Default)
	default:
		return typ
	}
}

func (w *writer) attributes(f serde.Field) string {
	var list []string
	add := func(applies bool, attribute string) {
		if applies {
			list = append(list, attribute)
		}
	}
	add(f.Required, "required")
	add(f.Key, "key")
	add(f.Flex, "flexbuffer")
	add(f.Payload, "payload")
	w.payload = w.payload || f.Payload
	add(f.Align != 0, fmt.Sprint("force_align: ", f.Align))
	add(f.Hash != "", "hash: "+strconv.Quote(f.Hash))
	if f.Kind == serde.KindUint8 && f.Table != nil {
		list = append(list, "nested_flatbuffer: "+strconv.Quote(w.table(f.Table)))
	}
	if list == nil {
		return ""
	}
	return " (" + strings.Join(list, ", ") + ")"
}

// quote is [strconv.Quote] without the escapes that flatc lacks, such as \a.
func quote(s string) string {
	out := []byte{'"'}
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			out = fmt.Appendf(out, `\x%02x`, c)
		} else {
			out = append(out, c)
		}
	}
	return string(out) + `"`
}

// scalar returns the constant that has the given bits on the wire.
func scalar(kind serde.Kind, bits uint64) string {
	switch kind {
	case serde.KindBool:
		return strconv.FormatBool(bits != 0)
	case serde.KindFloat32:
		return strings.ToLower(fmt.Sprint(math.Float32frombits(uint32(bits))))
	case serde.KindFloat64:
		return strings.ToLower(fmt.Sprint(math.Float64frombits(bits)))
	case serde.KindInt8, serde.KindInt16, serde.KindInt32, serde.KindInt64:
		size, _ := kind.Layout(nil)
		unused := 64 - 8*size
		return strconv.FormatInt(int64(bits<<unused)>>unused, 10)
	default:
		return strconv.FormatUint(bits, 10)
	}
}
