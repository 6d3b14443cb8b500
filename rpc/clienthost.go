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
	client     *Client
	target     auto.Target
	name, port string
	lookUp     retrier
	// backends is keyed by address. The client's mu guards it.
	backends map[string]*backend
}

func newHost(c *Client, target auto.Target) *host {
	name, port, _ := net.SplitHostPort(target.Address) // it has been parsed
	return &host{client: c, target: target, name: name, port: port, lookUp: newRetrier(), backends: make(map[string]*backend)}
}

// retriers yields, under the client's mu, what may yet bring a connection.
func (h *host) retriers(yield func(*retrier) bool) {
	if len(h.backends) == 0 {
		yield(&h.lookUp)
	}
	for _, b := range h.backends {
		if !yield(&b.retrier) {
			return
		}
	}
}

// start is called under the client's mu.
func (h *host) start() {
	if needsLookUp(h.name) {
		h.client.work.Go(h.follow)
	} else {
		h.setAddresses([]string{h.name})
	}
}

func needsLookUp(name string) bool {
	_, err := netip.ParseAddr(name)
	return err != nil && name != ""
}

// follow keeps the addresses up to date. While a look-up fails, the last ones stay.
func (h *host) follow() {
	c := h.client
	for {
		began, wait := time.Now(), lookUpEvery
		if addresses, err := h.resolve(); err != nil {
			c.fail(&h.lookUp, began, err)
			wait = h.lookUp.backoff.NextBackOff()
		} else {
			c.mu.Lock()
			h.setAddresses(addresses)
			c.mu.Unlock()
		}
		if !h.lookUp.pause(c.life, lookUpGap, wait) {
			return
		}
	}
}

func (h *host) resolve() ([]string, error) {
	ctx, cancel := context.WithTimeout(h.client.life, lookUpTimeout)
	defer cancel()
	lookUpHost := h.client.cfg.lookUpHost
	if lookUpHost == nil {
		lookUpHost = net.DefaultResolver.LookupHost
	}
	addresses, err := lookUpHost(ctx, h.name)
	if err == nil && len(addresses) == 0 {
		err = fmt.Errorf("the name %s has no address", h.name)
	}
	return addresses, err
}

// setAddresses is called under the client's mu.
func (h *host) setAddresses(addresses []string) {
	for address, b := range h.backends {
		if !slices.Contains(addresses, address) {
			b.retire()
			delete(h.backends, address)
		}
	}
	for _, address := range addresses {
		if h.backends[address] == nil {
			h.backends[address] = startBackend(h, address)
		}
	}
	h.client.announce()
}
