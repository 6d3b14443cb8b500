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
	types *dynamic.Types
}

type service struct{ name, schema string }

// NewCatalog returns the methods of a schema.
func NewCatalog(s *schema.Schema) *Catalog {
	c := new(Catalog)
	c.add(s)
	return c
}

func (c *Catalog) add(s *schema.Schema) {
	types := &dynamic.Types{Schema: s}
	for _, f := range s.Files {
		for _, service := range f.Services {
			for _, m := range service.Methods {
				c.methods = append(c.methods, Method{&rpc.Method{
					Name: "/" + service.FullName() + "/" + m.Name, ClientStreams: m.ClientStreams, ServerStreams: m.ServerStreams,
					Request: types.Table(m.Request), Reply: types.Table(m.Reply),
				}, types})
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
		c.add(s)
		c.services = append(c.services, service{serviceName, text})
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
	name, _, _ = strings.Cut(strings.TrimPrefix(name, "/"), "/")
	var names, schemas []string
	for _, s := range c.services {
		names = append(names, s.name)
		if name == "" || s.name == name {
			schemas = append(schemas, "// "+s.name+"\n\n"+s.schema)
		}
	}
	if schemas == nil {
		return fmt.Errorf("the server has no service %s; it has: %s", name, strings.Join(names, ", "))
	}
	_, err := io.WriteString(out, strings.Join(schemas, "\n"))
	return err
}

// Method finds a method by a name such as kv.Store/Put or kv.Store.Put, or by any
// end of that which only one method has.
func (c *Catalog) Method(name string) (Method, error) {
	dotted := func(name string) string { return "." + strings.ReplaceAll(strings.TrimPrefix(name, "/"), "/", ".") }
	if i := slices.IndexFunc(c.methods, func(m Method) bool { return dotted(m.Name) == dotted(name) }); i >= 0 {
		return c.methods[i], nil
	}
	matches := slices.DeleteFunc(slices.Clone(c.methods), func(m Method) bool { return !strings.HasSuffix(dotted(m.Name), dotted(name)) })
	problem := "several methods are named"
	switch len(matches) {
	case 1:
		return matches[0], nil
	case 0:
		problem, matches = "there is no method", c.methods
	}
	var names []string
	for _, m := range matches {
		names = append(names, m.Name[1:])
	}
	return Method{}, fmt.Errorf("%s %s; choose from: %s", problem, name, strings.Join(names, ", "))
}
