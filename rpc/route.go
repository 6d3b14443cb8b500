package rpc

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A Route is a method and what serves it.
type Route struct {
	Method *Method
	// Codec decodes requests and encodes replies. A unary method has Unary, and others Stream.
	Codec  Codec
	Unary  UnaryNext
	Stream StreamServerNext
	// Dispatcher, if it is set, stands in for those three.
	Dispatcher Dispatcher

	// View, for a generated handler, makes its type of request of a table.
	View func(serde.Table) any
	// Impl is that of its Service.
	Impl any
}

// A Dispatcher serves a method through stubs that choose each call's codec and decode for
// themselves, as gRPC's do. So it is they who run the server's interceptors, which they are
// given as around, or as nil if there are none.
type Dispatcher interface {
	// ServeUnary may call decode once. It returns the reply, and the codec for that.
	ServeUnary(ctx context.Context, decode func(Codec) (any, error), around UnaryInterceptor) (any, Codec, error)
	// ServeStream calls open once.
	ServeStream(ctx context.Context, open func(Codec) ServerStream, around StreamServerInterceptor) error
	// Copies is as on a Codec.
	Copies() bool
}

// A Wrapper changes the routes of a server. What it adds runs inside the server's interceptors.
type Wrapper interface{ Wrap(Route) Route }

// NewHandler makes a handler of a route. It panics if that has nothing to serve its method.
func NewHandler(r Route) Handler {
	if streams := r.Method.streams(); r.Dispatcher == nil && (r.Codec == nil || streams && r.Stream == nil || !streams && r.Unary == nil) {
		panic(fmt.Sprintf("rpc: the route of %s needs a Codec and, by its kind of method, Unary or Stream", r.Method.Name))
	}
	return Handler{route: r}
}

// A route is a handler as one server runs it.
type route struct {
	// Route is what the server's wrapper made of the registered handler.
	Route
	registered Handler
	// bare says that nothing stands between the server and the handler. Then direct is the
	// handler's, and otherwise nil.
	bare   bool
	direct func(context.Context, serde.Table) (serde.Message, error)
	// intercepted is Unary inside the server's interceptors.
	intercepted UnaryNext
	habit       transports.Habit
	// replySize is about that of its recent replies, or 0 if none has ever been large.
	replySize atomic.Int64
}

// Register adds a service, at any time. It panics if a method is served already.
func (s *Server) Register(service Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	routes := maps.Clone(*s.routes.Load())
	if service.Rewrap != nil {
		s.wrapper = service.Rewrap(s.wrapper)
		for name, r := range routes {
			routes[name] = s.newRoute(r.registered)
		}
	}
	for _, h := range service.Handlers {
		name := h.route.Method.Name
		if routes[name] != nil {
			panic(fmt.Sprintf("rpc: %s is registered twice", name))
		}
		h.route.Impl = service.Impl
		routes[name] = s.newRoute(h)
	}
	s.routes.Store(&routes)
}

// newRoute is called under mu.
func (s *Server) newRoute(h Handler) *route {
	r := &route{Route: h.route, registered: h}
	if r.Unary != nil {
		r.Unary = innermost(r.Unary)
	}
	if s.wrapper != nil {
		r.Route = s.wrapper.Wrap(r.Route)
	}
	r.intercepted = chainUnary(s.cfg.unary, r.Method, r.Unary)
	interceptors := len(s.cfg.unary)
	if r.Method.streams() {
		interceptors = len(s.cfg.streams)
	}
	if s.wrapper == nil && interceptors == 0 && r.Dispatcher == nil {
		r.bare, r.direct, r.intercepted = true, h.direct, h.route.Unary
	}
	return r
}

// copies reports whether requests had better arrive in pool buffers.
func (r *route) copies() bool {
	if r.Dispatcher != nil {
		return r.Dispatcher.Copies()
	}
	return r.direct == nil && r.Codec.Copies()
}

// Methods returns the methods that s serves, in order of their names.
func (s *Server) Methods() []*Method {
	var methods []*Method
	for _, r := range *s.routes.Load() {
		if r.Method != claimMethod {
			methods = append(methods, r.Method)
		}
	}
	slices.SortFunc(methods, func(a, b *Method) int { return strings.Compare(a.Name, b.Name) })
	return methods
}

// Route returns the route of a method as it is now: wrapped, but without the server's
// interceptors, which its [Settings] have.
func (s *Server) Route(method string) (_ Route, ok bool) {
	if r := (*s.routes.Load())[method]; r != nil {
		return r.Route, true
	}
	return Route{}, false
}

// Wrap returns what the server's [Wrapper], if it has one, makes of a route that is served elsewhere.
func (s *Server) Wrap(r Route) Route {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wrapper == nil {
		return r
	}
	return s.wrapper.Wrap(r)
}

func (r *route) noteReply(size int) {
	switch last := r.replySize.Load(); {
	case size > core.InlineLimit:
		r.replySize.Store(int64(size))
	case last > core.InlineLimit:
		r.replySize.Store(last / 2)
	}
}
