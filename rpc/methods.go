package rpc

import (
	"slices"
	"strings"
)

// Methods returns the methods that s serves, in order of their names.
func (s *Server) Methods() []*Method {
	var methods []*Method
	for _, r := range *s.routes.Load() {
		methods = append(methods, r.method)
	}
	slices.SortFunc(methods, func(a, b *Method) int { return strings.Compare(a.Name, b.Name) })
	return methods
}
