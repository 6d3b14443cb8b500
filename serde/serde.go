// Package serde writes and reads FlatBuffers without copying large fields.
//
// Programs use it through code that verbatim-gen generates. For each table of
// a schema that is a plain struct to send and a view to read:
//
//	buf, err := serde.Marshal(&kv.PutRequest{Key: "a", Value: blob})
//	req, err := kv.VerifyPutRequest(buf) // req.Value() points into buf
//
// A [Builder] turns a [Message] into segments, some of which are the caller's
// own slices and strings. [Type.Verify] checks untrusted bytes once, after
// which no accessor can fail. Views return their vectors as [Numbers], [Values],
// [Strings], [Tables] and [Unions].
//
// The rest of the package, such as [TableWriter], [Unpacker] and the Get, Put, Same
// and Write functions, is for generated code. docs/schemas.md describes that code.
package serde

import "errors"

// Limits of a message. They are those of the C++ implementation, and hold for
// building and for verifying alike.
const (
	// MaxSize is the size in bytes of the largest message: offsets are 31 bits.
	MaxSize = 1<<31 - 1

	maxDepth  = 64
	maxTables = 1_000_000
	maxAlign  = 32 // the largest force_align of a struct
)

// ErrTooLarge is the cause of the error for a message beyond [MaxSize].
var ErrTooLarge = errors.New("message exceeds the FlatBuffers limit of 2 GiB; split it, or send it as a stream")

// A Message is a table that can be sent: a pointer to a generated struct, of
// which nil is the empty table, or a generated view.
type Message interface {
	// VerbatimType describes the table.
	VerbatimType() *Type
	// VerbatimWrite appends the table, and all it refers to, to the message
	// that b is building. Only [Builder.Build] and generated code call it.
	VerbatimWrite(b *Builder) Offset
}

// View is the constraint that generated views satisfy. Each is declared as
// "type V serde.Table", so generic code converts with V(t) and Table(v).
type View interface {
	~struct {
		message     extent
		payload     *byte
		pos, vtable uint32
	}
}

// UnionView is the constraint that generated views of unions satisfy. Each is
// declared as "type V serde.Union".
type UnionView interface {
	~struct {
		buf []byte
		ref uint32
		tag int64
	}
}

// Number is the constraint for scalars other than bool. It includes enums.
type Number interface {
	~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

// A Slot is the id of a table's field: its index in the vtable.
type Slot uint16

// entry is where a vtable stores the slot, after its own and the table's size.
func (s Slot) entry() uint32 { return 4 + 2*uint32(s) }

// An Offset is a position in the message being built.
type Offset uint32

// offsetSize is the size of an offset, and of the length before a vector.
const offsetSize = 4
