package rpc

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/auto"
)

const (
	// A name is looked up every lookUpEvery, and when one of its addresses fails, but
	// then no sooner than lookUpGap after the last time.
	lookUpEvery   = 30 * time.Second
	lookUpGap     = 500 * time.Millisecond
	lookUpTimeout = 10 * time.Second
)

// A host is one host:port of a Client's target, and the addresses that it has.
type host struct {
	client *Client
	target auto.Target
	lookUp *retrier
	// backends is keyed by address. The client's mu guards it.
	backends map[string]*retrier
}

// retriers yields, under the client's mu, what may yet bring a connection.
func (h *host) retriers(yield func(*retrier) bool) {
	if len(h.backends) == 0 {
		yield(h.lookUp)
	}
	for _, r := range h.backends {
		if !yield(r) {
			return
		}
	}
}

// follow keeps the addresses up to date. While a look-up fails, the last ones stay.
func (h *host) follow() {
	name, port, _ := net.SplitHostPort(h.target.Address) // it has been parsed
	if _, err := netip.ParseAddr(name); err == nil || name == "" {
		h.setAddresses([]string{name}, port)
		return
	}
	for {
		began, wait := time.Now(), lookUpEvery
		if addresses, err := h.resolve(name); err != nil {
			h.client.fail(h.lookUp, began, err)
			wait = h.lookUp.backoff.NextBackOff()
		} else {
			h.setAddresses(addresses, port)
		}
		if !h.lookUp.pause(lookUpGap, wait) {
			return
		}
	}
}

func (h *host) resolve(name string) ([]string, error) {
	ctx, cancel := context.WithTimeout(h.client.life, lookUpTimeout)
	defer cancel()
	lookUpHost := h.client.cfg.lookUpHost
	if lookUpHost == nil {
		lookUpHost = net.DefaultResolver.LookupHost
	}
	addresses, err := lookUpHost(ctx, name)
	if err == nil && len(addresses) == 0 {
		err = fmt.Errorf("the name %s has no address", name)
	}
	return addresses, err
}

func (h *host) setAddresses(addresses []string, port string) {
	c := h.client
	c.mu.Lock()
	defer c.mu.Unlock()
	for address, r := range h.backends {
		if !slices.Contains(addresses, address) {
			r.retire()
			delete(h.backends, address)
		}
	}
	for _, address := range addresses {
		if h.backends[address] == nil {
			r, target := newRetrier(c.life), h.target
			h.backends[address], target.Address = r, net.JoinHostPort(address, port)
			c.work.Go(func() { h.keepConnected(r, target) })
		}
	}
	c.wakeCalls()
}
