package schema

import (
	"math/big"
	"slices"
)

// enumBase returns the integer type that stores an enum or a union's tag.
func enumBase(e *Enum) Base {
	if e.base == nil {
		if !e.Union {
			failf(e.Pos, "enum %s needs an integer type, as in: enum %[1]s : ubyte", e.Name)
		}
		return BaseUint8
	}
	base := builtinTypes[e.base.name]
	if !base.IsInteger() {
		failf(e.base.pos, "the type of %s must be an integer such as ubyte, not %s", e.Name, e.base.name)
	}
	return base
}

// enum numbers the values of an enum, or numbers and looks up a union's members.
func (r *resolver) enum(e *Enum) {
	if a := e.Attribute("bit_flags"); a != nil {
		if e.Union {
			failf(a.Pos, "bit_flags applies to enums, not to unions")
		}
		e.Flags = true
	}
	if e.Union || len(e.Values) == 0 {
		e.Values = slices.Insert(e.Values, 0, &EnumValue{Decl: Decl{Name: "NONE", Pos: e.Pos}})
	}

	names, taken := scope{}, map[int64]string{}
	next := new(big.Int)
	for _, v := range e.Values {
		r.declare(names, &v.Decl)
		if v.initial != nil {
			next = parseInteger(v.initial.text)
			if next == nil {
				failf(v.initial.pos, "expected an integer, found %v", v.initial)
			}
		}
		value := next
		if e.Flags {
			bit := bounded(v.Pos, "the bit of "+v.Name, next.String(), 0, e.Base.bits()-1)
			value = new(big.Int).SetBit(new(big.Int), bit, 1)
		}
		v.Value = narrow(v.Pos, value, e.Base)
		if other, ok := taken[v.Value]; ok && e.Union {
			failf(v.Pos, "%s and %s both have the value %v; give each its own", other, v.Name, next)
		}
		taken[v.Value] = v.Name
		next.Add(next, big.NewInt(1))

		if v.typ != nil {
			v.Type = r.lookupRecord(*v.typ)
			if v.Type.Base.IsScalar() || v.Type.Base == BaseUnion {
				failf(v.typ.pos, "a union cannot hold %s; wrap it in a table", v.typ.name)
			}
		}
	}
	// flatc takes a second name for any value but the lowest.
	if values := e.Ascending(); len(values) > 1 && values[0].Value == values[1].Value {
		first, second := values[0], values[1]
		if second.Pos.before(first.Pos) {
			first, second = second, first
		}
		failf(second.Pos, "%s and %s both have the value %d, the lowest of %s; give each its own", first.Name, second.Name, first.Value, e.Name)
	}
}
