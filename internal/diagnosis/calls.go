package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// A call that ended longer ago than stillRecent shows only a past trouble.
const stillRecent = 3 * time.Second

// A symptom is a stage in which calls have been for too long.
type symptom struct {
	source *Source
	snapshot.Ends
	stage snapshot.Stage
	// at is the end that is responsible for the stage.
	at       snapshot.Side
	method   string
	delay    time.Duration
	past     bool
	evidence string
}

var waitsFor = [snapshot.Stages]string{
	snapshot.Connecting: "waiting for a connection", snapshot.Credit: "waiting for credit", snapshot.Quota: "waiting for quota",
	snapshot.Unread: "unread", snapshot.Network: "in the network", snapshot.Queue: "in the server's queue",
	snapshot.Handler: "in the handler", snapshot.Unanswered: "unanswered",
}

func nameOf(method string) string {
	return cmp.Or(strings.TrimPrefix(method, "/"), "an unnamed method")
}

// symptoms returns those of one process, the longest first.
func (a *analysis) symptoms(s *Source) (all []symptom) {
	note := func(y symptom, format string, args ...any) {
		y.source, y.evidence = s, fmt.Sprintf("At %s, the %s, ", s.Name, y.Side)+fmt.Sprintf(format, args...)+"."
		same := func(x symptom) bool {
			return x.Side == y.Side && x.Server == y.Server && x.Of(x.at) == y.Of(y.at) && x.stage == y.stage && x.method == y.method
		}
		if !slices.ContainsFunc(all, same) {
			all = append(all, y)
		}
	}
	for _, c := range s.Now.Calls {
		w := c.Wait
		if w == nil || w.For < a.long() {
			continue
		}
		y := symptom{Ends: c.Ends, stage: w.Stage, at: w.At, method: c.Method, delay: w.For}
		if c.Stream && w.Stage == snapshot.Credit && w.At == snapshot.ServerSide {
			y.stage, y.at = snapshot.Unread, snapshot.ClientSide
		}
		switch held := y.stage == snapshot.Unread || y.stage == snapshot.Credit; {
		case held && c.Stream && c.Method != "":
			note(y, "the sender of a stream of %s has been held back for %s", nameOf(c.Method), Brief(w.For))
		case w.Cause != "":
			note(y, "a call has been %s for %s: %s", waitsFor[w.Stage], Brief(w.For), w.Cause)
		case !c.Stream || w.Stage == snapshot.Quota || w.Stage == snapshot.Connecting:
			note(y, "a call of %s has been %s for %s", nameOf(c.Method), waitsFor[w.Stage], Brief(w.For))
		}
	}
	for _, m := range s.Now.Methods {
		for _, stage := range []snapshot.Stage{snapshot.Quota, snapshot.Queue, snapshot.Handler} {
			calls := time.Duration(max(m.Calls, 1))
			if mean := m.Times[stage] / calls; mean >= a.Slow && m.Times[stage] >= a.long() {
				y := symptom{Ends: m.Ends, stage: stage, at: snapshot.ServerSide, method: m.Name, delay: mean, past: m.Ago > stillRecent}
				note(y, "%s of %s took %s on average, of which %s was %s; the last ended %s ago",
					count(m.Calls, "call"), nameOf(m.Name), Brief(m.Times.Total()/calls), Brief(mean), waitsFor[stage], Brief(m.Ago))
			}
		}
	}
	for _, c := range s.Now.Slowest {
		if stage := c.Times.Longest(); c.Times[stage] >= a.long() && (!c.Stream || stage == snapshot.Quota) {
			y := symptom{Ends: c.Ends, stage: stage, at: snapshot.ServerSide, method: c.Method, delay: c.Times[stage], past: c.Ago > stillRecent}
			note(y, "a call of %s took %s, of which %s was %s; it ended %s ago",
				nameOf(c.Method), Brief(c.Times.Total()), Brief(y.delay), waitsFor[stage], Brief(c.Ago))
		}
	}
	slices.SortStableFunc(all, func(x, y symptom) int { return cmp.Compare(y.delay, x.delay) })
	return all
}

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
			f.Cause, f.Blamed = NoConnection, y.Server
			f.Sentence = fmt.Sprintf("Calls wait because no connection can be made to %s.", y.Server)
		case snapshot.Quota:
			a.explainQuota(&f, y)
		case snapshot.Unread:
			f.Cause = UnreadStream
			f.Sentence = fmt.Sprintf("The %s at %s does not read its stream of %s, so the sender waits; read the stream or cancel it.", y.at, f.Blamed, nameOf(y.method))
		case snapshot.Handler:
			f.Cause = SlowHandler
			f.Sentence = fmt.Sprintf("The handler of %s is slow on the server at %s, and calls wait %s for it.", nameOf(y.method), f.Blamed, Brief(y.delay))
			a.lookDownstream(&f, all)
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
		f := Finding{Cause: Unknown, Blamed: y.Server, Evidence: []string{y.evidence}, past: y.past, delay: y.delay, Sentence: fmt.Sprintf(
			"The cause is unknown: calls to %s are slow, though it answers and no packets are lost. It may have been paused, or a link may be full.", y.Server)}
		if known := a.find(y.Server); known != nil {
			f.Cause, f.past = known.Cause, true // it only adds evidence
		}
		a.add(f)
	}
}

// servesAt reports whether a process is the server with an address.
func servesAt(p *snapshot.Process, address string) bool {
	ends := snapshot.Ends{Side: snapshot.ServerSide, Server: address}
	return slices.ContainsFunc(p.Methods, func(m snapshot.Method) bool { return m.Ends == ends }) ||
		slices.ContainsFunc(p.Connections, func(c snapshot.Connection) bool { return c.Side == ends.Side && c.Server == address })
}

// lookDownstream makes a slow handler a victim if its process waits about as long for another.
func (a *analysis) lookDownstream(f *Finding, all []symptom) {
	for i := range a.read {
		s := &a.read[i]
		if !servesAt(s.Now, f.Blamed) {
			continue
		}
		for _, y := range all {
			if y.source == s && y.Side == snapshot.ClientSide && y.delay >= f.delay/2 && !servesAt(s.Now, y.Server) {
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
