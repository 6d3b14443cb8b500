package gen

import (
	"math"

	"github.com/verbatim-rpc/verbatim/serde/schema"
)

// checkSupported refuses the parts of the language that the parser reads but
// for which there is no Go code.
func checkSupported(s *schema.Schema) error {
	for _, f := range s.Files {
		for _, e := range f.Enums {
			if err := checkUnion(e); err != nil {
				return err
			}
		}
		for _, t := range f.Tables {
			if err := checkTable(t); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkUnion(e *schema.Enum) error {
	if !e.Union {
		return nil
	}
	if e.Base != schema.BaseUint8 {
		return e.Pos.Errorf("a union with a tag of type %v is not supported; remove the type", e.Base)
	}
	for _, v := range members(e) {
		if v.Type.Table == nil {
			return v.Pos.Errorf("a %v in a union is not supported; wrap %s in a table", v.Type.Base, v.Name)
		}
	}
	return nil
}

func checkTable(t *schema.Table) error {
	for _, f := range liveFields(t) {
		switch {
		case f.Type.Vector && f.Type.Base == schema.BaseUnion:
			return f.Pos.Errorf("a vector of unions is not supported; use a vector of tables that each hold a %s", f.Type.Enum.Name)
		case f.Default.String != "":
			return f.Pos.Errorf("a default for a string is not supported; remove it from %s", f.Name)
		case f.Align > 4 && f.Type.Base > schema.BaseStruct:
			return f.Pos.Errorf("force_align on a vector of %vs is not supported; remove it from %s", f.Type.Base, f.Name)
		}
	}
	// The table starts with four bytes, and its vtable records a 16-bit size.
	if _, size, _ := tableLayout(t); 4+size > math.MaxUint16 {
		return t.Pos.Errorf("the fields of %s take %d bytes, and a table has at most 64 KiB; move large structs into vectors", t.Name, size)
	}
	return nil
}
