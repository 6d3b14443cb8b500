package rdma

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Accept makes the accepting end of a connection.
func (d *Devices) Accept(p Protocol, s *transports.Setup) (transports.Link, error) {
	d = cmp.Or(d, &machine)
	j, err := newJoining(p, s)
	if err != nil {
		return nil, errors.Join(s.Receive(&request{}), err)
	}
	return j.finish(d.accept(j))
}

func (d *Devices) accept(j *joining) error {
	if err := j.setup.Receive(&j.request); err != nil {
		return err
	}
	at, err := d.meet(j)
	if err != nil {
		return err
	}
	if j.Lease, err = d.acquire(at, true, j.setup.Options.Pollers); err != nil {
		return unusable(err)
	}
	// Two ends that can reach each other agree on InfiniBand.
	if err := j.open(Kind{Soft: j.request.Soft, InfiniBand: j.Hub.Info.InfiniBand}, true); err != nil {
		return err
	}
	if err := j.invite(); err != nil {
		return err
	}
	var peer side
	if err := exchange(j.setup, j.own, &peer); err != nil {
		return err
	}
	if peer.Soft != j.request.Soft {
		return errors.New("the peer changed its kind of device during set-up")
	}
	if j.door != nil {
		if err := j.admit(peer); err != nil {
			return err
		}
	}
	if err := j.connect(peer); err != nil {
		return err
	}
	return exchange(j.setup, confirmation{}, &confirmation{})
}

// unusable marks a failure that only the accepting end's user can mend.
func unusable(err error) error { return fmt.Errorf("%w: %w", transports.ErrServerDevice, err) }

// meet picks the accepting end's device: its user's choice, or else one of the
// dialling end's kind.
func (d *Devices) meet(j *joining) (place, error) {
	o, r := j.setup.Options, j.request
	switch {
	case o.Device != "" && o.Device != softroce.Name:
		at, err := d.findHardware(o, j.path)
		if err != nil {
			return at, unusable(err)
		}
		return at, nil
	case r.Soft:
		return j.softPlace(true), nil
	}
	at, err := place{}, errors.New("it is set to use the soft device")
	if o.Device == "" {
		at, err = d.findHardware(o, j.path)
	}
	if err != nil && r.Insist {
		return j.softPlace(false), nil
	}
	return at, err
}
