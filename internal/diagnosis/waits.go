package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// findWaits turns symptoms into findings, unless their connections already have one that explains them.
func (a *analysis) findWaits() {
	var all []symptom
	for i := range a.read {
		all = append(all, a.symptoms(&a.read[i])...)
	}
	all = slices.DeleteFunc(all, func(y symptom) bool { return a.silent(y.Ends) })
	slices.SortStableFunc(all, func(x, y symptom) int { return cmp.Or(falseFirst(x.past, y.past), cmp.Compare(y.delay, x.delay)) })
	var unexplained []symptom
	for _, y := range all {
		f := Finding{Blamed: y.Of(y.at), Evidence: []string{y.evidence}, past: y.past, delay: y.delay}
		switch y.stage {
		case snapshot.Connecting:
			explainConnecting(&f, y)
		case snapshot.Quota:
			a.explainQuota(&f, y)
		case snapshot.Unread:
			f.Cause = UnreadStream
			f.Sentence = fmt.Sprintf("The %s at %s does not read its stream of %s, so the sender waits; read the stream or cancel it.", y.at, f.Blamed, nameOf(y.method))
		case snapshot.Handler:
			f.Cause = SlowHandler
			f.Sentence = fmt.Sprintf("The handler of %s is slow on the server at %s, and calls wait %s for it.", nameOf(y.method), f.Blamed, Brief(y.delay))
			a.lookDownstream(&f)
		case snapshot.Queue:
			f.Cause = BusyServer
			f.Sentence = fmt.Sprintf("The server at %s is short of CPU: requests wait %s before their handlers start.", f.Blamed, Brief(y.delay))
		default:
			unexplained = append(unexplained, y)
			continue
		}
		a.add(f)
	}
	for _, y := range unexplained {
		a.add(a.unknownWait(y))
	}
}

// unknownWait only adds evidence to a finding about the symptom's servers, if there is one.
func (a *analysis) unknownWait(y symptom) Finding {
	f := Finding{Cause: Unknown, Blamed: y.Server, Evidence: []string{y.evidence}, past: y.past, delay: y.delay}
	for _, server := range y.servers() {
		if known := a.find(server); known != nil && (y.past || !known.past) {
			f.Cause, f.Blamed, f.past = known.Cause, server, true
			return f
		}
	}
	f.Sentence = fmt.Sprintf("The cause is unknown: calls to %s are slow, though it answers and no packets are lost. It may have been paused, or a link may be full.", y.Server)
	if y.members != nil {
		f.Sentence = fmt.Sprintf("The cause is unknown: calls to %s wait for all of its members alike. Add their URLs to see whether their handlers are slow.", y.Server)
	}
	return f
}

// explainConnecting tells a connection that cannot be made from one that only took long.
func explainConnecting(f *Finding, y symptom) {
	f.Cause, f.Blamed = NoConnection, y.Server
	switch {
	case y.connected:
		f.Cause = SlowConnection
		f.Sentence = fmt.Sprintf("Calls waited %s for a connection to %s, which has since been made.", Brief(y.delay), y.Server)
	case y.ended:
		f.Sentence = fmt.Sprintf("Calls have given up after waiting %s for a connection to %s.", Brief(y.delay), y.Server)
	case y.failed:
		f.Sentence = fmt.Sprintf("Calls wait because no connection can be made to %s.", y.Server)
	default:
		f.Sentence = fmt.Sprintf("Calls wait for a connection to %s, whose set-up has neither finished nor failed in %s.", y.Server, Brief(y.delay))
	}
}

// servesAt reports whether a process is the server with an address.
func servesAt(p *snapshot.Process, address string) bool {
	serves := func(e snapshot.Ends) bool { return e.Side == snapshot.ServerSide && e.Server == address }
	return slices.ContainsFunc(p.Methods, func(m snapshot.Method) bool { return serves(m.Ends) }) ||
		slices.ContainsFunc(p.Connections, func(c snapshot.Connection) bool { return serves(c.Ends) }) ||
		slices.ContainsFunc(p.Calls, func(c snapshot.Call) bool { return serves(c.Ends) })
}

// lookDownstream makes a slow handler a victim if its process waits about as long for another.
func (a *analysis) lookDownstream(f *Finding) {
	// That wait began later than the handler's, and so may not count as slow yet.
	lenient := *a
	lenient.Slow /= 2
	for i := range a.read {
		s := &a.read[i]
		if !servesAt(s.Now, f.Blamed) {
			continue
		}
		itself := func(address string) bool { return servesAt(s.Now, address) }
		for _, y := range lenient.symptoms(s) {
			alike := y.delay >= f.delay/2 && (f.past || !y.past)
			if y.Side == snapshot.ClientSide && alike && !slices.ContainsFunc(y.servers(), itself) {
				f.victim = true
				f.Evidence = append(f.Evidence, fmt.Sprintf("It may only be waiting for its own calls to %s.", y.Server))
				return
			}
		}
	}
}

// explainQuota names what holds a quota, if its process has been read.
func (a *analysis) explainQuota(f *Finding, y symptom) {
	f.Cause = FullQuota
	f.Sentence = fmt.Sprintf("The memory quota of the %s at %s is full, so calls wait %s for room", y.at, f.Blamed, Brief(y.delay))
	for _, s := range a.read {
		i := slices.IndexFunc(s.Now.Quotas, func(m snapshot.Memory) bool { return m.Side == y.at && m.Of(y.at) == f.Blamed })
		if i < 0 || s.Now.Quotas[i].Waiting == 0 && s.Now.Quotas[i].Used < s.Now.Quotas[i].Limit/4 {
			continue
		}
		m := s.Now.Quotas[i]
		use := largest(m.Uses)
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s uses %s of %s, of which %s is for %s.", s.Name, size(m.Used), size(m.Limit), size(m.Uses[use]), use))
		held, handlers := make(map[string]int64), make(map[string]int)
		for _, c := range s.Now.Calls {
			if c.Side == y.at && c.Of(y.at) == f.Blamed && c.Wait != nil && c.Wait.Stage == snapshot.Handler {
				held[c.Method] += int64(c.Held)
				handlers[c.Method]++
			}
		}
		if method := largest(held); held[method] > 0 && held[method] >= m.Used/8 {
			f.Sentence += fmt.Sprintf("; %s of it is held by %s of %s", size(held[method]), count(handlers[method], "running handler"), nameOf(method))
		}
		break
	}
	f.Sentence += ". Raise rpc.MaxMemory, or have it hold less."
}

func largest(amounts map[string]int64) (name string) {
	for _, key := range slices.Sorted(maps.Keys(amounts)) {
		if amounts[key] > amounts[name] {
			name = key
		}
	}
	return name
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
