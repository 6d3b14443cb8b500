package rdma

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/bond"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
)

// A connection with several devices is set up once for each, over a TCP connection of its own.
// The first set-up makes the bond, and the others join it by its token.

// A membership is a request's part in that.
type membership struct {
	Token  string `json:"token"`
	Number int    `json:"number,omitempty"`
}

// bonded is one end of such a connection.
type bonded struct {
	*driver.Link
	*accessor
	bond  *bond.Bond
	group *group
	token string
	// founded is closed when the first set-up has ended, well or not.
	founded chan struct{}
	// members counts its links, from the start of their set-up. It keeps its driver for them.
	mu      sync.Mutex
	ended   bool
	members sync.WaitGroup
}

func (b *bonded) Stats() transports.Stats { return b.withLanes(b.Link.Stats()) }

// Joined is the link of a set-up that has added a device to another's connection. It is not to
// be started.
type Joined struct{ transports.Link }

// A Bonding dials the devices of one connection, in turn.
type Bonding struct {
	devices *Devices
	bonded  *bonded
}

// NewBonding returns one on the devices of these transports.
func NewBonding(of []transports.Transport) *Bonding { return &Bonding{devices: devicesOf(of)} }

// Transport returns "rc" for dialling the device with this number. That of 0 gives the link.
func (b *Bonding) Transport(number int) transports.Transport {
	return joiner{b.devices.Transport("rc"), b, number}
}

type joiner struct {
	transports.Transport
	*Bonding
	number int
}

func (j joiner) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	h, err := newHandshake(Protocols["rc"], s)
	if err != nil {
		return nil, err
	}
	if j.number == 0 {
		if j.bonded, err = j.devices.newBond(rand.Text(), false, s.Options.Pollers); err != nil {
			return nil, err
		}
	}
	if err := h.enter(j.bonded, j.number); err != nil {
		return nil, err
	}
	return h.finish(j.devices.dial(ctx, h))
}

func (d *Devices) newBond(token string, accepting bool, pollers int) (*bonded, error) {
	pollers = int(min(int64(pollers), d.memlock()/pollerMemlock))
	drv, g, release, err := d.groups.Spread(accepting, pollers, newGroup)
	if err != nil {
		return nil, err
	}
	b := &bonded{group: g, token: token, founded: make(chan struct{}), accessor: &accessor{driver: drv}}
	b.bond = bond.New(&g.timers, func(cause error) { b.Closed(cause) })
	drv.Do(func() {
		b.Link = drv.NewLink(b.bond, accepting, func() {
			d.bonds.CompareAndDelete(token, b)
			b.mu.Lock()
			b.ended = true
			b.mu.Unlock()
			b.members.Wait()
			release()
		})
	})
	b.link = b.Link
	return b, nil
}

// meetBond makes or finds the bond of a request that has one.
func (d *Devices) meetBond(h *handshake) error {
	m := h.request.Bond
	switch {
	case m == nil:
		return nil
	case h.protocol.Name() != "rc" || m.Number < 0 || m.Number >= MaxRails:
		return fmt.Errorf("only rc takes several devices, and at most %d", MaxRails)
	case m.Number == 0:
		b, err := d.newBond(m.Token, true, h.setup.Options.Pollers)
		if err != nil {
			return err
		}
		d.bonds.LoadOrStore(m.Token, b)
		return h.enter(b, 0)
	}
	b, ok := d.bonds.Load(m.Token)
	if !ok {
		return errors.New("this server does not have the connection that the device is to join; each address must lead to the same process")
	}
	return h.enter(b.(*bonded), m.Number)
}

// enter has h make a member of b.
func (h *handshake) enter(b *bonded, number int) error {
	if number > 0 {
		<-b.founded
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return fmt.Errorf("the connection has ended: %w", b.Cause())
	}
	b.members.Add(1)
	h.bonded, h.request.Bond = b, &membership{b.token, number}
	return nil
}

// deviceFor picks the device of a member from a list of names with commas between.
func deviceFor(list string, m *membership) string {
	names := strings.Split(list, ",")
	if m == nil {
		return names[0]
	}
	return names[m.Number%len(names)]
}

// lease opens the handshake's device, or shares one that is open.
func (d *Devices) lease(h *handshake, at place, accepting bool) (err error) {
	b := h.bonded
	if b == nil {
		h.Lease, err = d.acquire(at, accepting, h.setup.Options.Pollers)
		return err
	}
	if at.soft.Port() != 0 {
		return errors.New("a soft device on a fixed UDP port cannot be one of several; drop rpc.UDPPort, and use one kind of device at both ends")
	}
	at.hardware.Device = cmp.Or(at.hardware.Device, h.setup.Options.Device) // for those that stand in for libibverbs
	adapter, release, err := b.group.acquire(b.driver, at, func() (*Adapter, error) { return d.open(at) })
	if err == nil {
		h.Lease = Lease{adapter, b.driver, func() {
			release()
			b.members.Done()
		}}
	}
	return err
}

// join adds the link of a handshake that has succeeded to its bond.
func (h *handshake) join() (err error) {
	b, r := h.bonded, h.rail
	h.Driver.Do(func() {
		if first := b.rail(0); first != nil && first.adapter.Info.Soft != r.adapter.Info.Soft {
			err = errors.New("a connection's devices must be all soft, or all RDMA devices")
		}
		var member transports.Endpoint
		if err = cmp.Or(err, h.conn.Cause()); err == nil {
			member, err = b.bond.Join(r.number, h.link, r.near)
		}
		if err == nil {
			b.rails[r.number].Store(r)
			h.conn.Attach(member, func() error { return h.probe.replay(member) })
		}
	})
	return err
}

// leave ends a handshake's part in its bond, after the member's own end if it failed.
func (h *handshake) leave(err error) (transports.Link, error) {
	b, first := h.bonded, h.request.Bond.Number == 0
	if h.Release == nil {
		b.members.Done()
	}
	if first {
		defer close(b.founded)
	}
	switch {
	case err != nil && first:
		_ = b.Close() // it cannot fail
		return nil, err
	case err != nil:
		return nil, err
	case first:
		b.SetInfo(h.conn.Info())
		return b, nil
	}
	return Joined{h.conn}, nil
}
