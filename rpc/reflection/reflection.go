// Package reflection lets clients ask a server for its schemas, so that
// "verbatim call" can list and call its methods without a .fbs file.
//
//	srv := rpc.NewServer()
//	kv.RegisterStoreServer(srv, &store{})
//	reflection.Register(srv)
//
// The schemas are written from the descriptions that generated code has anyway,
// so they lack comments and user attributes. Whoever can call the server can read
// them, unless an interceptor refuses /verbatim.reflection.v1.Reflection/List.
package reflection

import (
	"context"
	"iter"
	"strings"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection/internal/reflectsvc"
)

// A Server serves methods and can list them. [*rpc.Server] is one.
type Server interface {
	rpc.Registrar
	Methods() []*rpc.Method
}

// Register adds the reflection service to s. It describes whatever s serves at
// the time of each call, so the order of registration does not matter.
func Register(s Server) { reflectsvc.RegisterReflectionServer(s, service{s}) }

// Schemas asks a server for its services. It yields the full name of each, with a schema that
// defines the service and all that it uses. A server without [Register] gives Unimplemented.
func Schemas(ctx context.Context, c rpc.Caller) (iter.Seq2[string, string], error) {
	reply, err := reflectsvc.NewReflectionClient(c).List(ctx, &reflectsvc.ListRequest{})
	if err != nil {
		return nil, err
	}
	// Services may share one string, so copies of all could be far larger than the reply.
	return func(yield func(name, schema string) bool) {
		for _, s := range reply.Services().All() {
			if !yield(s.Name(), s.Schema()) {
				return
			}
		}
	}, nil
}

type service struct{ server Server }

func (s service) List(context.Context, reflectsvc.ListRequestView) (*reflectsvc.ListReply, error) {
	services := map[string][]*rpc.Method{}
	for _, m := range s.server.Methods() {
		// A method without types carries something other than FlatBuffers.
		if m.Request != nil && m.Reply != nil {
			name, _ := splitMethod(m)
			services[name] = append(services[name], m)
		}
	}
	reply := new(reflectsvc.ListReply)
	for name, methods := range services { // building sorts them by key
		reply.Services = append(reply.Services, &reflectsvc.Service{Name: name, Schema: writeSchema(name, methods)})
	}
	return reply, nil
}

func splitMethod(m *rpc.Method) (service, method string) {
	service, method, _ = strings.Cut(strings.TrimPrefix(m.Name, "/"), "/")
	return service, method
}
