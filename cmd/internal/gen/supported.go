package gen

import (
	"math"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// checkSupported refuses tables that could not be written with every field set.
func checkSupported(s *schema.Schema) error {
	for _, f := range s.Files {
		for _, t := range f.Tables {
			// The table starts with four bytes, and its vtable records a 16-bit size.
			if _, size, _ := tableLayout(t); 4+size > math.MaxUint16 {
				return t.Pos.Errorf("the fields of %s take %d bytes, and a table has at most 64 KiB; move large structs into vectors", t.Name, size)
			}
		}
	}
	return nil
}
