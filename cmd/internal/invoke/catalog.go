// Package invoke calls methods that are known only at run time, with JSON for
// their messages. It is the whole of "verbatim call" but for the command line.
package invoke

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/cmd/internal/dynamic"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
)

// A Catalog is the methods that can be called.
type Catalog struct {
	methods  []Method
	services []service // as the server described them
}

// A Method can be called with JSON.
type Method struct {
	*rpc.Method
	types   *dynamic.Types
	service service
}

type service struct{ name, schema string }

// NewCatalog returns the methods of a schema.
func NewCatalog(s *schema.Schema) *Catalog {
	c := new(Catalog)
	c.add(s, service{})
	return c
}

func (c *Catalog) add(s *schema.Schema, described service) {
	types := &dynamic.Types{Schema: s}
	for _, f := range s.Files {
		for _, service := range f.Services {
			for _, m := range service.Methods {
				c.methods = append(c.methods, Method{&rpc.Method{
					Name: "/" + service.FullName() + "/" + m.Name, ClientStreams: m.ClientStreams, ServerStreams: m.ServerStreams,
					Request: types.Table(m.Request), Reply: types.Table(m.Reply),
				}, types, described})
			}
		}
		if f.Root != nil {
			types.Table(f.Root).Identifier = f.Identifier
		}
	}
}

// maxSchemas bounds the text that a server can have parsed, which takes many
// times its size in memory.
const maxSchemas = 4 << 20

// Reflect asks a server for its methods.
func Reflect(ctx context.Context, conn rpc.Caller) (*Catalog, error) {
	schemas, err := reflection.Schemas(ctx, conn)
	if status.Code(err) == codes.Unimplemented {
		return nil, errors.New("the server does not offer reflection; add reflection.Register to it, or give --schema FILE.fbs")
	} else if err != nil {
		return nil, err
	}
	c, size := new(Catalog), 0
	for serviceName, text := range schemas {
		size += len(text)
		if size > maxSchemas {
			return nil, fmt.Errorf("the server's schemas exceed %d MiB, so give --schema FILE.fbs", maxSchemas>>20)
		}
		// A server must not get this machine's files read, whatever it includes.
		const name = "schema.fbs"
		s, err := schema.Loader{ReadFile: func(path string) ([]byte, error) {
			if path != name {
				return nil, fs.ErrNotExist
			}
			return []byte(text), nil
		}}.Load(name)
		if err != nil {
			return nil, fmt.Errorf("the server's description of %q is invalid, so give --schema FILE.fbs: %w", serviceName, err)
		}
		c.services = append(c.services, service{serviceName, text})
		c.add(s, c.services[len(c.services)-1])
	}
	return c, nil
}

// List prints one line for each method.
func (c *Catalog) List(out io.Writer) error {
	stream := map[bool]string{true: "stream "}
	for _, m := range c.methods {
		if _, err := fmt.Fprintf(out, "%s(%s%s): %s%s\n", m.Name[1:], stream[m.ClientStreams], m.Request.Name, stream[m.ServerStreams], m.Reply.Name); err != nil {
			return err
		}
	}
	return nil
}

// Describe prints the schema that the server gave for a service or a method's
// service, or for each if name is empty.
func (c *Catalog) Describe(out io.Writer, name string) error {
	services := c.services
	if name != "" {
		s, err := find(services, func(s service) string { return s.name }, "service", name)
		if err != nil {
			m, noMethod := c.Method(name)
			if noMethod != nil {
				return err
			}
			s = m.service
		}
		services = []service{s}
	}
	var schemas []string
	for _, s := range services {
		schemas = append(schemas, "// "+s.name+"\n\n"+s.schema)
	}
	_, err := io.WriteString(out, strings.Join(schemas, "\n"))
	return err
}

// Method finds a method by a name such as kv.Store/Put, kv.Store.Put or put. The program's own
// methods come before reflection's, whose List would make every other List ambiguous.
func (c *Catalog) Method(name string) (Method, error) {
	nameOf := func(m Method) string { return m.Name[1:] }
	own := slices.DeleteFunc(slices.Clone(c.methods), func(m Method) bool { return strings.HasPrefix(m.Name, "/verbatim.reflection.") })
	if m, err := find(own, nameOf, "method", name); err == nil {
		return m, nil
	}
	return find(c.methods, nameOf, "method", name)
}

// find returns the item that has a name, or the only one whose name ends with it. Capitals count
// only where they tell items apart.
func find[T any](items []T, nameOf func(T) string, kind, name string) (none T, _ error) {
	dotted := func(name string) string { return "." + strings.ReplaceAll(strings.TrimPrefix(name, "/"), "/", ".") }
	if i := slices.IndexFunc(items, func(item T) bool { return dotted(nameOf(item)) == dotted(name) }); i >= 0 {
		return items[i], nil
	}
	problem := "there is no " + kind
	folds := []func(string) string{strings.Clone, strings.ToLower}
	if name == "health" || name == "list" {
		folds = folds[:1] // people mean gRPC's health check, or grpcurl's command, and not a method such as Store/List
	}
	for _, fold := range folds {
		matches := slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !strings.HasSuffix(fold(dotted(nameOf(item))), fold(dotted(name))) })
		if len(matches) == 1 {
			return matches[0], nil
		}
		if len(matches) > 1 {
			problem, items = "several "+kind+"s are named", matches
			break
		}
	}
	var names []string
	for _, item := range items {
		names = append(names, nameOf(item))
	}
	return none, fmt.Errorf("%s %s; choose from: %s", problem, name, strings.Join(names, ", "))
}
