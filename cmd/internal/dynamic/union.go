package dynamic

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/serde"
)

// pairUnions checks that each union among the values of t's fields has its tag,
// which is the field before it. As in flatc, a single value without one takes
// that of an earlier field of the same union.
func (r *reader) pairUnions(t *serde.Type, values []*node) {
	latest := map[*serde.EnumType]*node{}
	for i, f := range t.Fields {
		if f.Kind != serde.KindUnion {
			continue
		}
		tag, value := &values[i-1], values[i]
		if !f.Vector {
			if *tag != nil {
				latest[f.Enum] = *tag
			} else if value != nil {
				*tag = latest[f.Enum]
			}
		}
		switch {
		case *tag == nil && value != nil:
			r.failf(value.at, "the union %s needs %[1]s_type beside it, to say which member it holds", f.Name)
		case *tag != nil && value == nil && f.Vector:
			r.failf((*tag).at, "%s_type needs %[1]s beside it, with a value for each tag", f.Name)
		case *tag != nil && value == nil:
			if m := r.findMember(f.Enum, *tag); m != nil && m.Kind == serde.KindStruct {
				r.failf((*tag).at, "%s is a struct, so %s_type needs %[2]s beside it", m.Name, f.Name)
			}
		}
	}
}

// findMember returns the member that tag names, or nil for NONE or an unknown number.
func (r *reader) findMember(e *serde.EnumType, tag *node) *serde.EnumValue {
	number := int64(r.integer(e.Kind, e, tag))
	if i := slices.IndexFunc(e.Values, func(v serde.EnumValue) bool { return v.Value == number }); i >= 0 && number != 0 {
		return &e.Values[i]
	}
	return nil
}

// union reads a union, or a vector of them.
func (r *reader) union(f *serde.Field, tag, value *node) object {
	if !f.Vector {
		return r.member(f.Enum, tag, value)
	}
	tags, values := r.elements(tag), r.elements(value)
	if len(tags) != len(values) {
		r.failf(value.at, "%s has %d values and %[1]s_type has %[3]d tags", f.Name, len(values), len(tags))
	}
	members := make([]object, len(values))
	for i := range members {
		if !values[i].isNull() || r.findMember(f.Enum, &tags[i]) != nil {
			members[i] = r.member(f.Enum, &tags[i], &values[i])
		}
	}
	return offsets(members, int(f.Align))
}

func (r *reader) member(e *serde.EnumType, tag, value *node) object {
	m := r.findMember(e, tag)
	if m == nil {
		r.failf(tag.at, "%v is no member of %s, so it cannot have a value", tag, e.Name)
	}
	switch m.Kind {
	case serde.KindTable:
		return r.table(m.Table, value).VerbatimWrite
	case serde.KindString:
		return r.string(value)
	default:
		data := r.appendStruct(nil, m.Struct, value)
		return func(b *serde.Builder) serde.Offset {
			return serde.WriteStruct(b, &data, len(data), m.Struct.Align, storeBytes)
		}
	}
}
