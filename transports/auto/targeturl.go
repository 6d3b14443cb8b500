package auto

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

var errAddress = errors.New("the address must be host:port, such as localhost:7000 or [::1]:7000")

// cutScheme is not left to net/url, for which the host of "host:7000" is a scheme.
func cutScheme(target string) (scheme, rest string) {
	if scheme, rest, ok := strings.Cut(target, "://"); ok && !strings.ContainsAny(scheme, ":?") {
		return strings.ToLower(scheme), rest
	}
	return Scheme, target
}

// grpcSchemeHint says what replaces a scheme of gRPC's targets.
func grpcSchemeHint(scheme string) string {
	switch scheme {
	case "dns", "passthrough":
		return "; leave gRPC's " + scheme + ":/// out, and write host:port"
	case "unix":
		return "; in place of a Unix socket, use a port on localhost"
	}
	return ""
}

// zone matches the start of an IPv6 zone, which is "%25" in a URL and "%" in the
// addresses that package net prints.
var zone = regexp.MustCompile(`^(\[[^%\]]*)%(?:25)?([^\]])`)

// parseURL reads what follows a target's scheme.
func parseURL(text string) (*url.URL, error) {
	switch address, _, _ := strings.Cut(text, "?"); {
	case strings.Contains(address, "://"):
		return nil, errors.New("the scheme is written once, at the start, as in rc://a:7000,b:7000 for rpc.NewClient")
	case strings.Contains(address, ","):
		return nil, errors.New("a connection has one address; for several servers, use rpc.NewClient or rpc.DialGroup")
	case strings.Contains(text, "#"):
		return nil, errors.New("a target has no fragment; in a value, write # as %23")
	}
	u, err := url.Parse("//" + zone.ReplaceAllString(text, "${1}%25${2}"))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errAddress, errors.Unwrap(err))
	}
	if u.User != nil {
		return nil, errors.New("a target has no user or password; send credentials as metadata, or use TLS")
	}
	_, port, err := net.SplitHostPort(u.Host)
	if err != nil || port == "" {
		return nil, errAddress
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, fmt.Errorf("the port must be a number up to %d, not %q", math.MaxUint16, port)
	}
	if u.Path != "" && u.Path != "/" {
		return nil, fmt.Errorf("a target has no path; drop %q, or start options with ?", u.Path)
	}
	return u, nil
}
