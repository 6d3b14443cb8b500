package rdma

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

func (d *Devices) dial(ctx context.Context, h *handshake) (err error) {
	s, o := h.setup, h.setup.Options
	h.request = request{
		Soft: o.Device == softroce.Name, Insist: s.Insist, Bond: h.request.Bond,
		Controller: o.Controller, Params: o.Params, Recovery: o.Recovery,
		TrafficClass: o.TrafficClass, ServiceLevel: o.ServiceLevel,
	}
	h.request.From, h.request.To = h.ends()
	var at place
	if !h.request.Soft {
		if at, err = d.findHardware(o, h.path, netip.Addr{}); err != nil {
			return err
		}
		h.request.GID, h.request.Partitions = at.hardware.Address, at.hardware.Partitions()
	}
	var peer side
	if err := exchange(s, h.request, &peer); err != nil {
		return err
	}
	at.hardware.Partition = peer.PeerPartition
	if h.request.Soft {
		at = h.softPlace(peer.Soft)
	}
	if err := d.lease(h, at, false); err != nil {
		return err
	}
	h.request.Controller, h.request.Recovery = peer.Controller, peer.Recovery
	if err := h.open(peer.Kind, false); err != nil {
		return err
	}
	if peer.Invitation.IsValid() {
		if err := h.bind(ctx, peer); err != nil {
			return err
		}
	}
	if err := h.connect(peer); err != nil {
		return err
	}
	if err := exchange(s, h.own, &confirmation{}); err != nil {
		return err
	}
	if err := h.tryPath(ctx, peer); err != nil {
		return err
	}
	h.keepOpen(cmp.Or(d.KeepMapping, keepMapping))
	return s.Send(confirmation{})
}

func (h *handshake) tryPath(ctx context.Context, peer side) error {
	h.conn.Do(h.probe.send)
	wait := h.patience()
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-h.probe.answered:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-h.conn.Ended():
		return fmt.Errorf("%w: %w", transports.ErrDeadPath, h.conn.Cause())
	case <-timer.C:
	}
	hint := "check the fabric between them and its MTU"
	switch size := h.conn.Info().MTU + packetOverhead; {
	case h.translated.IsValid():
		hint = fmt.Sprintf("small packets pass through %v, so check that packets of %d bytes do", h.translated, size)
	case !peer.InfiniBand:
		hint = fmt.Sprintf("check that UDP passes between ports %d and %d, untranslated, in packets of %d bytes",
			h.own.Address.UDPPort, peer.Address.UDPPort, size)
	}
	return fmt.Errorf("%w: a probe from %s at %v to %s at %v got no answer in %v; %s",
		transports.ErrDeadPath, h.own.Device, h.own.Address.GID, peer.Device, peer.Address.GID, wait, hint)
}
