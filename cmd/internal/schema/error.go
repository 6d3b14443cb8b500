package schema

import "fmt"

// A Pos is a place in a file. Lines and columns count characters from 1.
type Pos struct {
	File         string
	Line, Column int
}

func (p Pos) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Errorf returns an [*Error] at p.
func (p Pos) Errorf(format string, args ...any) error {
	return &Error{p, fmt.Sprintf(format, args...)}
}

// An Error is a defect at a place in a schema.
type Error struct {
	Pos     Pos
	Message string
}

func (e *Error) Error() string { return e.Pos.String() + ": " + e.Message }

// bailout carries an error from wherever a defect is found up to Load, which
// recovers it. No panic leaves the package.
type bailout struct{ err error }

func failf(pos Pos, format string, args ...any) { panic(bailout{pos.Errorf(format, args...)}) }
