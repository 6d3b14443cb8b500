package serde

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

func (p *printer) scalar(kind Kind, enum *EnumType, data []byte) {
	switch kind {
	case KindBool:
		p.out = strconv.AppendBool(p.out, LoadBool(data))
	case KindFloat32:
		p.float(float64(Load[float32](data)), 32, p.indented)
	case KindFloat64:
		p.float(Load[float64](data), 64, p.indented)
	default:
		p.integer(kind, enum, kind.integer(data))
	}
}

func (p *printer) integer(kind Kind, enum *EnumType, n int64) {
	if enum != nil {
		if name, ok := enum.Format(n); ok {
			p.string(stringBytes(name))
			return
		}
	}
	if kind == KindUint64 {
		p.out = strconv.AppendUint(p.out, uint64(n), 10)
	} else {
		p.out = strconv.AppendInt(p.out, n, 10)
	}
}

// float prints f so that it reads back exactly; if fixed is set, with flatc's
// digits where those will do.
func (p *printer) float(f float64, bits int, fixed bool) {
	if fixed && !math.IsInf(f, 0) {
		const placesPer32Bits = 6
		text := strings.TrimRight(strconv.FormatFloat(f, 'f', placesPer32Bits*bits/32, bits), "0")
		if back, _ := strconv.ParseFloat(text, bits); back == f {
			p.write(text)
			if strings.HasSuffix(text, ".") {
				p.write("0")
			}
			return
		}
	}
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		p.write(`"nan"`)
	case math.IsInf(f, 1):
		p.write(`"inf"`)
	case math.IsInf(f, -1):
		p.write(`"-inf"`)
	case abs != 0 && (abs < 1e-6 || abs >= 1e21):
		p.out = strconv.AppendFloat(p.out, f, 'e', -1, bits)
	default:
		p.out = strconv.AppendFloat(p.out, f, 'f', -1, bits)
	}
}

var shortEscapes = [...]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\t': `\t`, '\r': `\r`, '\b': `\b`, '\f': `\f`}

func (p *printer) string(s []byte) {
	p.write(`"`)
	for len(s) > 0 {
		r, size := utf8.DecodeRune(s)
		switch {
		case r == utf8.RuneError && size == 1:
			p.refuse(ErrNotUTF8)
			p.out = fmt.Appendf(p.out, `\x%02X`, s[0])
		case int(r) < len(shortEscapes) && shortEscapes[r] != "":
			p.write(shortEscapes[r])
		case r < ' ' || r == 0x7f || r > 0x7f && p.indented:
			for _, unit := range utf16.AppendRune(nil, r) {
				p.out = fmt.Appendf(p.out, `\u%04X`, unit)
			}
		default:
			p.out = utf8.AppendRune(p.out, r)
		}
		s = s[size:]
	}
	p.write(`"`)
}
