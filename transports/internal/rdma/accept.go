package rdma

import (
	"errors"
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

func (d *Devices) accept(h *handshake) error {
	if err := h.setup.Receive(&h.request); err != nil {
		return err
	}
	if err := d.meetBond(h); err != nil {
		return err
	}
	h.setup.Options.Device = deviceFor(h.setup.Options.Device, h.request.Bond)
	at, err := d.meet(h)
	if err != nil {
		return err
	}
	var partition ibverbs.PKey
	if at.hardware.Partition, partition, err = commonPartition(at.hardware.Partitions(), h.request.Partitions); err != nil {
		return err
	}
	if err := d.lease(h, at, true); err != nil {
		return unusable(err)
	}
	// Two ends that can reach each other agree on InfiniBand.
	if err := h.open(Kind{Soft: h.request.Soft, InfiniBand: h.Adapter.Info.InfiniBand}, true); err != nil {
		return err
	}
	h.own.PeerPartition = partition
	if err := h.invite(); err != nil {
		return err
	}
	var peer side
	if err := exchange(h.setup, h.own, &peer); err != nil {
		return err
	}
	if peer.Soft != h.request.Soft {
		return errors.New("the peer changed its kind of device during set-up")
	}
	if h.own.Invitation.IsValid() {
		if err := h.admit(peer); err != nil {
			return err
		}
	}
	if err := h.connect(peer); err != nil {
		return err
	}
	return exchange(h.setup, confirmation{}, &confirmation{})
}

// commonPartition returns the first keys by which two InfiniBand ports reach each other.
// Other ports have none.
func commonPartition(own, peer []ibverbs.PKey) (ownKey, peerKey ibverbs.PKey, err error) {
	if len(own) == 0 || len(peer) == 0 {
		return 0, 0, nil
	}
	for _, key := range own {
		if i := slices.IndexFunc(peer, key.Reaches); i >= 0 {
			return key, peer[i], nil
		}
	}
	return 0, 0, errors.New("the two ports share no InfiniBand partition of which one is a full member; " +
		"add them to one in the subnet manager's partitions.conf")
}

// unusable marks a failure that only the accepting end's user can mend.
func unusable(err error) error { return fmt.Errorf("%w: %w", transports.ErrServerDevice, err) }

// meet picks the accepting end's device: its user's choice, or else one of the
// dialling end's kind.
func (d *Devices) meet(h *handshake) (place, error) {
	o, r := h.setup.Options, h.request
	switch {
	case o.Device != "" && o.Device != softroce.Name:
		at, err := d.findHardware(o, h.path, r.GID)
		if err != nil {
			return at, unusable(err)
		}
		return at, nil
	case r.Soft:
		return h.softPlace(true), nil
	}
	at, err := place{}, errors.New("it is set to use the soft device")
	if o.Device == "" {
		at, err = d.findHardware(o, h.path, r.GID)
	}
	if err != nil && r.Insist {
		return h.softPlace(false), nil
	}
	return at, err
}
