package rpc

import (
	"cmp"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// parse finds the mistakes in a target and in the options.
func (c *dialConfig) parse(target string) (auto.Target, error) {
	parsed, err := auto.ParseTarget(target, c.Config)
	if err = cmp.Or(err, c.checkLimits()); err != nil {
		return auto.Target{}, &localError{codes.InvalidArgument, err}
	}
	return parsed, nil
}

// splitTarget gives each address of target the scheme and the options.
func splitTarget(target string) (targets []string) {
	addresses, query, _ := strings.Cut(target, "?")
	if query != "" {
		query = "?" + query
	}
	scheme := ""
	if name, rest, ok := strings.Cut(addresses, "://"); ok {
		scheme, addresses = name+"://", rest
	}
	for address := range strings.SplitSeq(addresses, ",") {
		targets = append(targets, scheme+strings.TrimSpace(address)+query)
	}
	return targets
}

// addresses lists each host:port of the target. A group's configuration has none.
func (c *dialConfig) addresses() (addresses []string) {
	for _, single := range splitTarget(c.target) {
		if parsed, err := c.parse(single); err == nil {
			addresses = append(addresses, parsed.Address)
		}
	}
	return addresses
}
