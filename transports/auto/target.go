package auto

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	maxPollers = 1024
	// mostMessage is the size of the largest FlatBuffer.
	mostMessage, mostMetadata = 1<<31 - 1, 1 << 30
)

// A Target says where and how to connect.
type Target struct {
	// Transport is a transport's name, or Scheme.
	Transport string
	// Address is host:port.
	Address string
	// Also has further addresses of the same server, each for another pair of devices.
	Also []string
	Config
}

// ParseTarget reads "host:port" or the URL "SCHEME://host:port?OPTION=VALUE&...". The
// target's options take the place of those in base.
func ParseTarget(target string, base Config) (Target, error) {
	t := Target{Config: base}
	if err := t.parse(target); err != nil {
		return Target{}, fmt.Errorf("target %q: %w", target, err)
	}
	return t, nil
}

func (t *Target) parse(target string) error {
	scheme, rest := cutScheme(strings.TrimSpace(target))
	t.Transport = scheme
	if scheme != Scheme {
		if _, err := t.transport(scheme); err != nil {
			return fmt.Errorf("%w, or %s%s", err, Scheme, grpcSchemeHint(scheme))
		}
	}
	u, err := parseURL(rest)
	if err != nil {
		return err
	}
	t.Address = u.Host
	t.TLS = named(t.TLS, t.Address) // now, since the caller may resolve the address
	values, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return err
	}
	t.Params = maps.Clone(t.Params)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch value := values[name]; {
		case slices.Min(value) != slices.Max(value):
			return fmt.Errorf("the option %s is given %d times, with different values", name, len(value))
		case value[0] == "":
			return fmt.Errorf("the option %s has no value", name)
		default:
			if err := t.set(name, value[0]); err != nil {
				return err
			}
		}
	}
	return cmp.Or(t.Check(), t.conflict())
}

// conflict finds a choice that the transport or the device could not honour.
func (t *Target) conflict() error {
	picksPort := t.Port != 0 || t.GID != nil
	switch {
	case (t.Transport == "tcp" || t.Transport == "shm") && (picksPort || t.Device+t.Controller+t.Recovery != "" || t.TrafficClass&^verbs.BestEffort|t.ServiceLevel != 0):
		return fmt.Errorf("%s uses no RDMA device, and has no choice of congestion control or recovery; "+
			"drop those options, or choose rc or ud", t.Transport)
	case t.Device == softroce.Name && picksPort:
		return errors.New("the soft device has no ports or GIDs to choose from; drop the options port and gid")
	}
	return t.checkSeveral()
}

func (t *Target) set(name, value string) error {
	number := func(least, most int64) (int, error) {
		base := 10 // a leading zero does not mean octal
		digits, isHex := strings.CutPrefix(strings.ToLower(value), "0x")
		if isHex {
			base = 16
		}
		n, err := strconv.ParseInt(digits, base, 32)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("the option %s must be a number from %d to %d, not %q", name, least, most, value)
		}
		return int(n), nil
	}
	var n int
	var err error
	switch param, isParam := strings.CutPrefix(name, "cc."); {
	case isParam:
		if t.Params == nil {
			t.Params = cc.Params{}
		}
		t.Params[param] = value
	case name == "device":
		names := strings.Split(value, ",")
		for i, name := range names {
			names[i] = spelling.Name(strings.TrimSpace(name), softroce.Name, transports.AnyHardware)
		}
		t.Device = strings.Join(names, ",")
	case name == "also":
		err = t.setAlso(value)
	case name == "cc":
		t.Controller = spelling.Name(value, cc.Names()...)
	case name == "recovery":
		t.Recovery = spelling.Name(value, recovery.Names()...)
	case name == "port":
		t.Port, err = number(1, 255)
	case name == "gid":
		n, err = number(0, 255)
		t.GID = &n
	case name == "tclass":
		n, err = number(0, 255)
		t.TrafficClass = cmp.Or(uint8(n), verbs.BestEffort)
	case name == "sl":
		n, err = number(0, 15)
		t.ServiceLevel = uint8(n)
	default:
		err = fmt.Errorf("unknown option %q; choose from device, also, cc, cc.PARAMETER, recovery, port, gid, tclass, sl", name)
	}
	return err
}

// Check finds the mistakes in c that show without a peer.
func (c *Config) Check() error {
	switch limit := c.Limits.MaxMessage; {
	case limit < 0 || limit > mostMessage:
		return fmt.Errorf("the largest message must be from 1 to %d bytes, not %d", mostMessage, limit)
	case c.Limits.MaxMetadata < 0 || c.Limits.MaxMetadata > mostMetadata:
		return fmt.Errorf("MaxMetadataSize must be from 1 to %d bytes, not %d", mostMetadata, c.Limits.MaxMetadata)
	case c.PeerTimeout != 0 && (c.PeerTimeout < 2*time.Second || c.PeerTimeout > 24*time.Hour):
		return fmt.Errorf("PeerTimeout must be from 2s to 24h, not %v", c.PeerTimeout)
	case c.Pollers < 0 || c.Pollers > maxPollers:
		return fmt.Errorf("the number of pollers must be from 1 to %d, not %d", maxPollers, c.Pollers)
	case c.HandshakeTimeout < 0:
		return fmt.Errorf("the time limit of set-up must be positive, not %v", c.HandshakeTimeout)
	case c.ClearData && c.TLS == nil:
		return errors.New("ClearData applies only beside TLS; without that nothing is authenticated or sealed")
	case c.UDPPort < 0 || c.UDPPort > math.MaxUint16:
		return fmt.Errorf("the UDP port must be from 1 to %d, not %d", math.MaxUint16, c.UDPPort)
	case c.Advertised != "" && c.UDPPort == 0:
		return errors.New("an advertised address needs a fixed port to lead to; set UDPPort too")
	case c.ServiceLevel > 15:
		return fmt.Errorf("the service level must be from 0 to 15, not %d", c.ServiceLevel)
	case c.Port < 0 || c.GID != nil && *c.GID < 0:
		return errors.New("a device's port and GID index cannot be negative")
	}
	if c.Advertised != "" {
		if _, err := rdma.ParseAdvertised(c.Advertised); err != nil {
			return err
		}
	}
	if c.Recovery != "" {
		if _, err := recovery.Lookup(c.Recovery); err != nil {
			return err
		}
	}
	if c.Controller == "" {
		if len(c.Params) > 0 {
			return errors.New("parameters of a controller need its name too, in the option cc")
		}
		return nil
	}
	algorithm, err := cc.Lookup(c.Controller)
	if err != nil {
		return err
	}
	// Trying the parameters on any path finds unknown names and bad values.
	_, err = algorithm.New(cc.Path{MTU: 4096, RTT: probeTimeout / 1000, MaxWindow: 1 << 20}, c.Params)
	return err
}
