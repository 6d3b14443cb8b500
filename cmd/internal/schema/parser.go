package schema

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// A parser reads the syntax of one file. It looks up no names.
type parser struct {
	lexer *lexer
	token token // the next one
	parsed
}

// parsed is a file with what remains to be resolved.
type parsed struct {
	file       *File
	includes   []token
	included   []*File  // what those name
	attributes []string // declared
	root       *typeRef
}

func parse(path, src string) parsed {
	p := &parser{lexer: &lexer{rest: src, pos: Pos{path, 1, 1}}, parsed: parsed{file: &File{Path: path}}}
	for p.next(); p.token.kind != tokenEOF; {
		p.declaration()
	}
	return p.parsed
}

func (p *parser) next() token {
	t := p.token
	p.token = p.lexer.next()
	return t
}

// accept consumes the given punctuation if it is next.
func (p *parser) accept(punct string) bool {
	if p.token.kind != tokenPunct || p.token.text != punct {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(punct string) {
	if !p.accept(punct) {
		failf(p.token.pos, "expected %q, found %v", punct, p.token)
	}
}

func (p *parser) want(kind tokenKind, what string) token {
	if p.token.kind != kind {
		failf(p.token.pos, "expected %s, found %v", what, p.token)
	}
	return p.next()
}

var keywords = []string{
	"attribute", "enum", "file_extension", "file_identifier", "include", "namespace",
	"native_include", "root_type", "rpc_service", "struct", "table", "union",
}

func (p *parser) declaration() {
	if pos := p.token.pos; p.accept("{") {
		failf(pos, "JSON data in a schema is not supported; move it to a file of its own")
	}
	f, keyword := p.file, p.want(tokenName, "a declaration such as table or enum")
	switch keyword.text {
	case "table":
		decl, fields := p.record(keyword)
		f.Tables = append(f.Tables, &Table{Decl: decl, Fields: fields})
	case "struct":
		decl, fields := p.record(keyword)
		f.Structs = append(f.Structs, &Struct{Decl: decl, Fields: fields})
	case "enum", "union":
		f.Enums = append(f.Enums, p.enum(keyword))
	case "rpc_service":
		f.Services = append(f.Services, p.service(keyword))
	default:
		p.statement(keyword)
		p.expect(";")
	}
}

// statement parses a declaration that ends in a semicolon, up to that.
func (p *parser) statement(keyword token) {
	switch keyword.text {
	case "include":
		p.includes = append(p.includes, p.want(tokenString, "a file name in quotes"))
	case "namespace":
		p.file.Namespace = ""
		if p.token.kind == tokenName {
			p.file.Namespace = p.dottedName("a namespace")
		}
	case "attribute":
		p.attributes = append(p.attributes, p.attributeName().text)
	case "root_type":
		p.root = new(p.typeName())
	case "file_identifier":
		t := p.want(tokenString, "four characters in quotes")
		if len(t.text) != 4 {
			failf(t.pos, "file_identifier must be exactly 4 bytes; %q has %d", t.text, len(t.text))
		}
		p.file.Identifier = t.text
	case "file_extension", "native_include": // they concern only flatc's output
		p.want(tokenString, "a string")
	case "syntax", "edition", "message":
		failf(keyword.pos, "this is a protobuf schema; keep its stubs and use package interop, or convert it with flatc --proto")
	case "package":
		failf(keyword.pos, "unknown declaration %v; did you mean namespace?", keyword)
	case "service":
		failf(keyword.pos, "unknown declaration %v; did you mean rpc_service?", keyword)
	default:
		failf(keyword.pos, "unknown declaration %v%s", keyword, suggest(keyword.text, keywords))
	}
}

func (p *parser) dottedName(what string) string {
	name := p.want(tokenName, what)
	for p.accept(".") {
		name.text += "." + p.want(tokenName, "a name after the dot").text
		checkLength(name)
	}
	return name.text
}

// definition parses the name that follows a keyword such as table.
func (p *parser) definition(keyword token) Decl {
	name := p.want(tokenName, "a name for the "+keyword.text)
	return Decl{Name: name.text, Namespace: p.file.Namespace, Pos: name.pos, Doc: keyword.doc}
}

// member parses the name of a field or method.
func (p *parser) member(what string) Decl {
	name := p.want(tokenName, what+` or "}"`)
	return Decl{Name: name.text, Pos: name.pos, Doc: name.doc}
}

func (p *parser) record(keyword token) (decl Decl, fields []*Field) {
	decl = p.definition(keyword)
	decl.Attributes = p.attributeList()
	for p.expect("{"); !p.accept("}"); p.expect(";") {
		f := &Field{Decl: p.member("a field")}
		if p.token.kind == tokenName {
			failf(p.token.pos, `expected ":", found %v; a field is written as name: type;`, p.token)
		}
		p.expect(":")
		f.typ = p.typ()
		if p.accept("=") {
			f.initial = p.defaultValue()
		}
		f.Attributes = p.attributeList()
		fields = append(fields, f)
	}
	return decl, fields
}

func (p *parser) typeName() typeRef {
	ref := typeRef{namespace: p.file.Namespace, pos: p.token.pos}
	ref.name = p.dottedName("a type")
	return ref
}

func (p *parser) typ() typeRef {
	if !p.accept("[") {
		return p.typeName()
	}
	if pos := p.token.pos; p.accept("[") {
		failf(pos, "FlatBuffers has no vector of vectors; wrap the inner one in a table")
	} else if p.accept("]") {
		failf(pos, "a vector's type goes inside the brackets, as in [ubyte]")
	}
	ref := p.typeName()
	if p.accept(":") {
		t := p.want(tokenNumber, "the length of the array")
		ref.len = bounded(t.pos, "an array's length", t.text, 1, math.MaxUint16)
	} else {
		ref.vector = true
	}
	p.expect("]")
	return ref
}

// defaultValue parses a constant, or [] as one punctuation token.
func (p *parser) defaultValue() *token {
	t := p.token
	switch {
	case p.accept("["):
		p.expect("]")
		t.text = "[]"
	case t.kind == tokenName:
		t.text = p.dottedName("a value")
		if functions[t.text] != nil && p.opensCall(t) {
			t.kind, t.text = tokenNumber, p.call(t)
		}
	default:
		p.constant()
	}
	return &t
}

// opensCall reports whether a parenthesis touches name. After a space it would
// start the attributes of a field whose default is an enum value such as sin.
func (p *parser) opensCall(name token) bool {
	after := name.pos
	after.Column += len(name.text)
	return p.token.pos == after && p.accept("(")
}

// call parses the rest of a call such as sin(rad(30)), and returns its result.
func (p *parser) call(name token) string {
	calls, arg := []string{name.text}, p.constant()
	for ; functions[arg.text] != nil && p.accept("("); arg = p.constant() {
		calls = append(calls, arg.text)
	}
	text := arg.text
	for _, name := range slices.Backward(calls) {
		p.expect(")")
		// flatc rounds to twelve places, and both must arrive at one default.
		text = strconv.FormatFloat(functions[name](floatConstant(arg.pos, text, BaseFloat64)), 'f', 12, 64)
	}
	return text
}

func (p *parser) constant() token {
	if p.token.kind == tokenEOF || p.token.kind == tokenPunct {
		failf(p.token.pos, "expected a value, found %v", p.token)
	}
	return p.next()
}

func (p *parser) attributeName() token {
	if p.token.kind == tokenString {
		return p.next()
	}
	return p.want(tokenName, "an attribute")
}

func (p *parser) attributeList() (list []Attribute) {
	if !p.accept("(") {
		return nil
	}
	for more := true; more; more = p.accept(",") {
		name := p.attributeName()
		a := Attribute{Name: name.text, Pos: name.pos}
		if p.accept(":") {
			a.Value = p.constant().text
		}
		list = append(list, a)
	}
	p.expect(")")
	return list
}

func (p *parser) enum(keyword token) *Enum {
	e := &Enum{Decl: p.definition(keyword), Union: keyword.text == "union"}
	if p.accept(":") {
		e.base = new(p.typeName())
	}
	e.Attributes = p.attributeList()
	for p.expect("{"); !p.accept("}"); {
		e.Values = append(e.Values, p.enumValue(e.Union))
		if !p.accept(",") {
			if !p.accept("}") {
				failf(p.token.pos, `expected "," or "}", found %v`, p.token)
			}
			break
		}
	}
	return e
}

func (p *parser) enumValue(union bool) *EnumValue {
	v := new(EnumValue)
	if union {
		doc := p.token.doc
		v.typ = new(p.typeName())
		v.Decl = Decl{Name: strings.ReplaceAll(v.typ.name, ".", "_"), Pos: v.typ.pos, Doc: doc}
		if p.accept(":") { // that was an alias
			v.typ = new(p.typeName())
		}
	} else {
		v.Decl = p.member("a value")
	}
	if p.accept("=") {
		v.initial = new(p.want(tokenNumber, "an integer"))
	}
	v.Attributes = p.attributeList()
	return v
}

func (p *parser) service(keyword token) *Service {
	s := &Service{Decl: p.definition(keyword)}
	s.Attributes = p.attributeList()
	for p.expect("{"); !p.accept("}"); p.expect(";") {
		m := &Method{Decl: p.member("a method")}
		p.expect("(")
		m.request = p.message()
		p.expect(")")
		p.expect(":")
		m.reply = p.message()
		m.Attributes = p.attributeList()
		s.Methods = append(s.Methods, m)
	}
	return s
}

// message parses the type of a method's request or reply.
func (p *parser) message() typeRef {
	if p.token.kind != tokenName {
		failf(p.token.pos, "expected a table, found %v; a method takes one table and returns one, which may have no fields", p.token)
	}
	ref := p.typeName()
	if ref.name == "stream" && p.token.kind == tokenName {
		failf(ref.pos, `a stream is marked after the reply, as in List(In): Out (streaming: "server");`)
	}
	return ref
}
