package rdma

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Dial makes the dialling end of a connection, on the device of s.Options.
func (d *Devices) Dial(ctx context.Context, p Protocol, s *transports.Setup) (transports.Link, error) {
	d = cmp.Or(d, &machine)
	j, err := newJoining(p, s)
	if err != nil {
		return nil, err
	}
	return j.finish(d.dial(ctx, j))
}

func (d *Devices) dial(ctx context.Context, j *joining) (err error) {
	s, o := j.setup, j.setup.Options
	j.request = request{
		Soft: o.Device == softroce.Name, Insist: s.Insist,
		Controller: o.Controller, Params: o.Params, Recovery: o.Recovery,
		TrafficClass: o.TrafficClass, ServiceLevel: o.ServiceLevel,
	}
	j.request.From, j.request.To = j.ends()
	var at place
	if !j.request.Soft {
		if at, err = d.findHardware(o, j.path); err != nil {
			return err
		}
	}
	var peer side
	if err := exchange(s, j.request, &peer); err != nil {
		return err
	}
	if j.request.Soft {
		at = j.softPlace(peer.Soft)
	}
	if j.Lease, err = d.acquire(at, false, o.Pollers); err != nil {
		return err
	}
	j.request.Controller, j.request.Recovery = peer.Controller, peer.Recovery
	if err := j.open(peer.Kind, false); err != nil {
		return err
	}
	if peer.Invitation != nil {
		if err := j.knock(ctx, peer); err != nil {
			return err
		}
		go j.keepOpen(cmp.Or(d.KeepMapping, keepMapping))
	}
	if err := j.connect(peer); err != nil {
		return err
	}
	if err := exchange(s, j.own, &confirmation{}); err != nil {
		return err
	}
	if err := j.tryPath(ctx, peer); err != nil {
		return err
	}
	return s.Send(confirmation{})
}

func (j *joining) tryPath(ctx context.Context, peer side) error {
	j.conn.Do(j.probe.send)
	wait := j.patience()
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-j.probe.answered:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-j.conn.Ended():
		return fmt.Errorf("%w: %w", transports.ErrDeadPath, j.conn.Cause())
	case <-timer.C:
	}
	hint := "check the fabric between them and its MTU"
	switch size := j.conn.Info().MTU + packetOverhead; {
	case j.translated.IsValid():
		hint = fmt.Sprintf("small packets pass through %v, so check that packets of %d bytes do", j.translated, size)
	case !peer.InfiniBand:
		hint = fmt.Sprintf("check that UDP passes between ports %d and %d, untranslated, in packets of %d bytes",
			j.own.Address.UDPPort, peer.Address.UDPPort, size)
	}
	return fmt.Errorf("%w: a probe from %s at %v to %s at %v got no answer in %v; %s",
		transports.ErrDeadPath, j.own.Device, j.own.Address.GID, peer.Device, peer.Address.GID, wait, hint)
}
