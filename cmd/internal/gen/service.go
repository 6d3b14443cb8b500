package gen

import (
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// A call is the Go form of one method, on both sides.
type call struct {
	*schema.Method
	name       string
	descriptor string // the rpc.Method variable
	handler    string // the function of package rpc that adapts the server's method

	serverSignature, unimplemented string
	clientSignature, clientCall    string
}

func (g *generator) call(s *schema.Service, m *schema.Method) call {
	c := call{Method: m, name: g.name(&m.Decl)}
	c.descriptor = g.pkg.claim("verbatimMethod" + g.name(&s.Decl) + c.name)
	var (
		request, requestView = g.tables[m.Request].orView, g.tables[m.Request].view
		reply, replyView     = "*" + g.name(&m.Reply.Decl), g.tables[m.Reply].view
	)

	// What the server takes and gives follows from each direction alone.
	in, out := "req "+requestView, ") ("+reply+", error)"
	c.unimplemented = "nil, rpc.Unimplemented(" + c.descriptor + ")"
	if m.ClientStreams {
		in = "in *rpc.Receiver[" + requestView + "]"
	}
	if m.ServerStreams {
		out = ", out *rpc.Sender[" + reply + "]) error"
		c.unimplemented = "rpc.Unimplemented(" + c.descriptor + ")"
	}
	c.serverSignature = "(ctx context.Context, " + in + out

	param, arg, types := "req "+request+", ", "req, ", "["+replyView+"]"
	if m.ClientStreams {
		param, arg, types = "", "", "["+request+", "+replyView+"]"
	}
	function, result := "Call", replyView
	c.handler = "UnaryHandler"
	if stream := streamKind(m); stream != "" {
		function, result, c.handler = "Call"+stream, "*rpc."+stream+"Call"+types, stream+"Handler"
	}
	c.clientSignature = fmt.Sprintf("(ctx context.Context, %sopts ...rpc.CallOption) (%s, error)", param, result)
	c.clientCall = fmt.Sprintf("rpc.%s%s(ctx, c.caller, %s, %sopts...)", function, types, c.descriptor, arg)
	return c
}

// streamKind returns package rpc's word for how m streams, or "" if it does not.
func streamKind(m *schema.Method) string {
	switch {
	case m.ClientStreams && m.ServerStreams:
		return "BidiStream"
	case m.ClientStreams:
		return "ClientStream"
	case m.ServerStreams:
		return "ServerStream"
	}
	return ""
}

func isUnary(m *schema.Method) bool { return streamKind(m) == "" }

func (g *generator) service(s *schema.Service) {
	g.use("context")
	var calls []call
	for _, m := range s.Methods {
		calls = append(calls, g.call(s, m))
	}
	g.client(s, calls)
	if unary := slices.DeleteFunc(slices.Clone(calls), func(c call) bool { return !isUnary(c.Method) }); len(unary) > 0 {
		g.asyncClient(s, unary)
		g.groupClient(s, unary)
		g.asyncGroupClient(s, unary)
	}
	g.server(s, calls)

	g.p("\nvar (")
	for _, c := range calls {
		g.p("%s = &rpc.Method{Name: %q%s%s, Request: %s, Reply: %s}",
			c.descriptor, "/"+s.FullName()+"/"+c.Name,
			item("ClientStreams", c.ClientStreams), item("ServerStreams", c.ServerStreams),
			g.tables[c.Request].typeOf, g.tables[c.Reply].typeOf)
	}
	g.p(")")
}

func (g *generator) server(s *schema.Service, calls []call) {
	n := g.services[s]
	g.doc(&s.Decl, "%s implements the service %s.", n.server, s.FullName())
	g.p("type %s interface {", n.server)
	for _, c := range calls {
		g.comment(&c.Decl)
		g.p("%s%s", c.name, c.serverSignature)
	}
	g.p("}")

	g.p("\n// %s makes r, usually an [*rpc.Server], serve %s with s.", n.register, s.FullName())
	g.p("func %s(r rpc.Registrar, s %s) {", n.register, n.server)
	g.p("r.Register(rpc.Service{Name: %q, Impl: s, Handlers: []rpc.Handler{", s.FullName())
	for _, c := range calls {
		g.p("rpc.%s(%s, s.%s),", c.handler, c.descriptor, c.name)
	}
	g.p("}})\n}")

	g.p(`
		// %[1]s answers every call with the code Unimplemented.
		// A [%[2]s] that embeds it keeps compiling when the service gains methods.
		type %[1]s struct{}`, n.unimplemented, n.server)
	for _, c := range calls {
		g.p("\n// %s implements [%s].", c.name, n.server)
		g.p("func (%s) %s%s {\nreturn %s\n}", n.unimplemented, c.name, c.serverSignature, c.unimplemented)
	}
}
