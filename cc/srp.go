package cc

func init() {
	for name, granting := range map[string]Granting{"srp": Periods, "bfrp": PeriodsOnLoss} {
		Register(Algorithm{Name: name, Needs: SignalGrants, New: func(path Path, params Params) (Controller, error) {
			return newSRP(name, granting, path, params)
		}})
	}
}

// srp leaves congestion to the periods that the receiver schedules. A speculative packet that is trimmed
// is part of that, and so no reason to cut the window.
type srp struct{ pcrp }

func newSRP(name string, granting Granting, path Path, params Params) (Controller, error) {
	s, r := &srp{pcrp{newWindow(path)}}, &Reserved{Granting: granting}
	chain, small, class := packets(256), packets(4), 0
	table := []param{rateParam("line_rate", &r.Rate), sizeParam("reserve_chain", &chain, path.MTU), countParam("speculative_tclass", &class, 0, 255)}
	if granting == Periods {
		table = append(table, sizeParam("unreserved", &small, path.MTU))
	}
	if err := s.configure(name, params, table...); err != nil {
		return nil, err
	}
	r.Controller, r.Delay, r.PriorityClass = s, s.hostDelay(), uint8(class)
	r.Chain, r.Speculative = max(chain, 1).bytes(path.MTU), small.bytes(path.MTU)
	return r, nil
}

func (s *srp) OnCongestion(signal Signal) {
	if signal.Kind != Trim {
		s.onLoss(&signal)
	}
}
