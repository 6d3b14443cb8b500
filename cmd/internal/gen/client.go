package gen

import "github.com/verbatim-rpc/verbatim/cmd/internal/schema"

// This file declares a service's clients. All but the first have only its unary methods.

// These declare a client's type and its constructor, given the names of both.
const (
	callerClient = `type %[1]s struct{ caller rpc.Caller }

		// %[2]s returns a client that calls through c, usually an [*rpc.Conn].
		func %[2]s(c rpc.Caller) *%[1]s { return &%[1]s{c} }`
	groupClient = `type %[1]s struct{ group *rpc.Group }

		// %[2]s returns a client that calls the members of g.
		func %[2]s(g *rpc.Group) *%[1]s { return &%[1]s{g} }`
)

func (g *generator) client(s *schema.Service, calls []call) {
	n := g.services[s]
	g.doc(&s.Decl, "%s calls the service %s.", n.client, s.FullName())
	g.p(callerClient, n.client, n.newClient)
	for _, c := range calls {
		g.doc(&c.Decl, "%s calls %s.%s.", c.name, s.FullName(), c.Name)
		g.p("func (c *%s) %s%s {\nreturn %s\n}", n.client, c.name, c.clientSignature, c.clientCall)
	}
}

// claimClient names an async client. Those are named last, so that a service whose name ends
// with Async keeps the names of its own clients.
func (g *generator) claimClient(s *schema.Service, suffix string) (client, newClient string) {
	name := g.name(&s.Decl) + suffix
	return g.pkg.claim(name), g.pkg.claim("New" + name)
}

func (g *generator) asyncClient(s *schema.Service, calls []call) {
	client, newClient := g.claimClient(s, "AsyncClient")
	g.doc(&s.Decl, "%s starts calls of the unary methods of %s, and does not wait for them.", client, s.FullName())
	g.p(callerClient, client, newClient)
	for _, c := range calls {
		g.doc(&c.Decl, "%s starts a call of %s.%s.", c.name, s.FullName(), c.Name)
		g.p(`func (c *%s) %s(ctx context.Context, req %s, opts ...rpc.CallOption) *rpc.Future[%s] {
			return rpc.CallAsync[%[6]s, %[4]s](ctx, c.caller, %[5]s, req, opts...)
		}`, client, c.name, g.tables[c.Request].orView, g.tables[c.Reply].view, c.descriptor, g.tables[c.Request].view)
	}
}

func (g *generator) groupClient(s *schema.Service, calls []call) {
	n := g.services[s]
	g.doc(&s.Decl, "%s calls the unary methods of %s on every member of a group.", n.group, s.FullName())
	g.p(groupClient, n.group, n.newGroup)
	for _, c := range calls {
		g.doc(&c.Decl, "%s calls %s.%s on the group.", c.name, s.FullName(), c.Name)
		g.p(`func (c *%s) %s(ctx context.Context, req %s, opts ...rpc.GroupCallOption) (*rpc.GroupResult[%s], error) {
			return rpc.CallGroup[%[4]s](ctx, c.group, %[5]s, req, opts...)
		}`, n.group, c.name, g.tables[c.Request].orView, g.tables[c.Reply].view, c.descriptor)
	}
}

func (g *generator) asyncGroupClient(s *schema.Service, calls []call) {
	client, newClient := g.claimClient(s, "AsyncGroupClient")
	g.doc(&s.Decl, "%s starts group calls of the unary methods of %s, in order, and does not wait for them.", client, s.FullName())
	g.p(groupClient, client, newClient)
	for _, c := range calls {
		g.doc(&c.Decl, "%s starts a call of %s.%s on the group.", c.name, s.FullName(), c.Name)
		g.p(`func (c *%s) %s(ctx context.Context, req %s, opts ...rpc.GroupCallOption) *rpc.GroupFuture[%s] {
			return rpc.CallGroupAsync[%[6]s, %[4]s](ctx, c.group, %[5]s, req, opts...)
		}`, client, c.name, g.tables[c.Request].orView, g.tables[c.Reply].view, c.descriptor, g.tables[c.Request].view)
	}
}
