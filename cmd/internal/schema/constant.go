package schema

import (
	"errors"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// functions may be called in the default of a float.
var functions = map[string]func(float64) float64{
	"rad": func(x float64) float64 { return x * math.Pi / 180 },
	"deg": func(x float64) float64 { return x / math.Pi * 180 },
	"sin": math.Sin, "cos": math.Cos, "tan": math.Tan, "asin": math.Asin, "acos": math.Acos, "atan": math.Atan,
}

// setDefault interprets the default of a table's field.
func (r *resolver) setDefault(f *Field) {
	t, written := f.Type, f.initial
	switch {
	case written == nil:
	case t.IsScalar() && written.text == "null":
		f.Optional = true
	case t.IsScalar() && t.Base.IsInteger() && t.Enum == nil && written.text != "" && isLetter(written.text[0]) && strings.Contains(written.text, "."):
		f.Default.Int = r.qualifiedConstant(*written, f)
	case t.IsScalar():
		f.Default = scalarConstant(*written, t)
	case t.Vector && written.kind == tokenPunct: // []
	case t.Base == BaseString && !t.Vector && written.kind == tokenString:
		f.Default.String = written.text
	default:
		failf(written.pos, "%v cannot be the default of %s; remove it", written, f.Name)
	}
	if e := t.Enum; t.IsScalar() && e != nil && !e.Flags && !f.Optional &&
		!slices.ContainsFunc(e.Values, func(v *EnumValue) bool { return v.Value == f.Default.Int }) {
		failf(f.Pos, "the default of %s is %d, which is not a value of %s; name one, as in: = %s", f.Name, f.Default.Int, e.Name, e.Values[0].Name)
	}
}

// qualifiedConstant interprets names such as "Color.Red" for a plain integer.
func (r *resolver) qualifiedConstant(written token, f *Field) int64 {
	value := new(big.Int)
	for word := range strings.FieldsSeq(written.text) {
		dot := strings.LastIndexByte(word, '.')
		if dot < 0 {
			failf(written.pos, "%s lacks its enum; write it as Enum.%[1]s", word)
		}
		e := r.lookup(typeRef{name: word[:dot], namespace: f.typ.namespace, pos: written.pos}).Enum
		if e == nil {
			failf(written.pos, "%s is not an enum", word[:dot])
		}
		n := enumConstant(written.pos, word[dot+1:], e)
		if e.Base.IsSigned() {
			value.Or(value, big.NewInt(n))
		} else {
			value.Or(value, new(big.Int).SetUint64(uint64(n)))
		}
	}
	return narrow(written.pos, value, f.Type.Base)
}

// scalarConstant interprets a token, quoted or not, as a value of type t.
func scalarConstant(written token, t Type) Constant {
	text := strings.TrimSpace(written.text)
	switch {
	case t.Enum != nil && text != "" && isLetter(text[0]):
		return Constant{Int: enumConstant(written.pos, text, t.Enum)}
	case text == "true":
		text = "1"
	case text == "false":
		text = "0"
	}
	if t.Base.IsFloat() {
		return Constant{Float: floatConstant(written.pos, text, t.Base)}
	}
	n := parseInteger(text)
	if n == nil {
		failf(written.pos, "%v is not a valid %v", written, t.Base)
	}
	return Constant{Int: narrow(written.pos, n, t.Base)}
}

// enumConstant interprets the name of a value, or the names of several flags.
func enumConstant(pos Pos, text string, e *Enum) (value int64) {
	var names []string
	for _, v := range e.Values {
		names = append(names, v.Name)
	}
	for word := range strings.FieldsSeq(text) {
		word = strings.TrimPrefix(strings.TrimPrefix(word, e.FullName()+"."), e.Name+".")
		i := slices.Index(names, word)
		if i < 0 {
			failf(pos, "%s is not a value of %s%s", word, e.Name, suggest(word, names))
		}
		value |= e.Values[i].Value
	}
	return value
}

func floatConstant(pos Pos, text string, base Base) float64 {
	lower := strings.ToLower(text)
	switch {
	case lower == "-nan" || lower == "+nan":
		return math.NaN()
	case strings.Contains(lower, "0x") && !strings.ContainsAny(lower, "p."):
		lower += "p0" // Go wants an exponent even on a hexadecimal integer
	}
	f, err := strconv.ParseFloat(lower, base.bits())
	switch {
	case errors.Is(err, strconv.ErrRange):
		failf(pos, "%s does not fit in %v", text, base)
	case err != nil || strings.Contains(text, "_"):
		failf(pos, "%q is not a valid %v", text, base)
	}
	return f
}

// parseInteger returns the value of a decimal or hexadecimal integer, or nil.
// As in flatc, a leading zero does not mean octal.
func parseInteger(text string) *big.Int {
	digits, negative := strings.CutPrefix(strings.ToLower(text), "-")
	if !negative {
		digits = strings.TrimPrefix(digits, "+")
	}
	base := 10
	if rest, ok := strings.CutPrefix(digits, "0x"); ok {
		digits, base = rest, 16
	}
	const longest = 100 // conversion is quadratic
	if len(digits) > longest || strings.ContainsAny(digits, "+-") {
		return nil
	}
	n, ok := new(big.Int).SetString(digits, base)
	if !ok {
		return nil
	}
	if negative {
		n.Neg(n)
	}
	return n
}

// narrow returns n, which must be in the range of an integer type or bool.
func narrow(pos Pos, n *big.Int, base Base) int64 {
	least, most := int64(0), uint64(math.MaxUint64)>>(64-base.bits())
	switch {
	case base == BaseBool && n.IsUint64() && n.Uint64() <= most:
		return int64(n.Sign())
	case base.IsSigned():
		most /= 2
		least = -int64(most) - 1
	}
	switch {
	case n.IsUint64() && n.Uint64() <= most:
		return int64(n.Uint64())
	case n.Sign() >= 0 || !n.IsInt64() || n.Int64() < least:
		failf(pos, "%v does not fit in %v, which holds %d to %d", n, base, least, most)
	}
	return n.Int64()
}

// bounded interprets text as an integer from least to most.
func bounded(pos Pos, what, text string, least, most int) int {
	n := parseInteger(text)
	if n == nil || !n.IsInt64() || n.Int64() < int64(least) || n.Int64() > int64(most) {
		failf(pos, "%s must be an integer from %d to %d, not %q", what, least, most, text)
	}
	return int(n.Int64())
}
