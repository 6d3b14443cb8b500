package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// A call that ended longer ago than stillRecent shows only a past trouble.
const stillRecent = 3 * time.Second

// A symptom is a stage in which calls have been for too long.
type symptom struct {
	snapshot.Ends
	// members has the addresses of a group. Server then describes the group.
	members []string
	stage   snapshot.Stage
	// at is the end that is responsible for the stage.
	at       snapshot.Side
	method   string
	delay    time.Duration
	past     bool
	evidence string

	// These describe a wait for a connection: it has ended, an attempt has failed, or one has been made.
	ended, failed, connected bool
}

// servers returns the addresses that the calls wait for.
func (y symptom) servers() []string { return append([]string{y.Server}, y.members...) }

var waitsFor = [snapshot.Stages]string{
	snapshot.Connecting: "waiting for a connection", snapshot.Credit: "waiting for credit", snapshot.Quota: "waiting for quota",
	snapshot.Unread: "unread", snapshot.Network: "in the network", snapshot.Queue: "in the server's queue",
	snapshot.Handler: "in the handler", snapshot.Unanswered: "unanswered",
}

func nameOf(method string) string {
	return cmp.Or(strings.TrimPrefix(method, "/"), "an unnamed method")
}

// A symptomList collects those of one process, and keeps the first of each kind.
type symptomList struct {
	*analysis
	source *Source
	all    []symptom
}

// symptoms returns those of one process.
func (a *analysis) symptoms(s *Source) []symptom {
	list := symptomList{analysis: a, source: s}
	for _, c := range s.Now.Calls {
		list.noteWaiting(c)
	}
	for _, m := range s.Now.Methods {
		list.noteMethod(m)
	}
	for _, c := range s.Now.Slowest {
		list.noteEnded(c)
	}
	for _, g := range s.Now.Groups {
		list.noteGroup(g)
	}
	return list.all
}

func (l *symptomList) note(y symptom, format string, args ...any) {
	same := func(x symptom) bool {
		return x.Side == y.Side && x.Server == y.Server && x.Of(x.at) == y.Of(y.at) && x.stage == y.stage && x.method == y.method && (y.past || !x.past)
	}
	if !slices.ContainsFunc(l.all, same) {
		y.evidence = fmt.Sprintf("At %s, the %s, %s.", l.source.Name, y.Side, fmt.Sprintf(format, args...))
		l.all = append(l.all, y)
	}
}

func (l *symptomList) noteWaiting(c snapshot.Call) {
	w := c.Wait
	if w == nil || w.For < l.long() {
		return
	}
	y := symptom{Ends: c.Ends, stage: w.Stage, at: w.At, method: c.Method, delay: w.For, failed: w.Cause != ""}
	if c.Stream && w.Stage == snapshot.Credit && w.At == snapshot.ServerSide {
		y.stage, y.at = snapshot.Unread, snapshot.ClientSide
	}
	switch held := y.stage == snapshot.Unread || y.stage == snapshot.Credit; {
	case held && c.Stream && c.Method != "":
		l.note(y, "the sender of a stream of %s has been held back for %s", nameOf(c.Method), Brief(w.For))
	case y.failed:
		l.note(y, "a call has been %s for %s: %s", waitsFor[w.Stage], Brief(w.For), w.Cause)
	case !c.Stream || w.Stage == snapshot.Quota || w.Stage == snapshot.Connecting:
		l.note(y, "a call of %s has been %s for %s", nameOf(c.Method), waitsFor[w.Stage], Brief(w.For))
	}
}

func (l *symptomList) noteMethod(m snapshot.Method) {
	calls := time.Duration(max(m.Calls, 1))
	for _, stage := range []snapshot.Stage{snapshot.Quota, snapshot.Queue, snapshot.Handler} {
		if l.slowOnAverage(m.Times[stage], uint64(calls)) {
			y := symptom{Ends: m.Ends, stage: stage, at: snapshot.ServerSide, method: m.Name, delay: m.Times[stage] / calls, past: m.Ago > stillRecent}
			l.note(y, "%s of %s took %s on average, of which %s was %s; the last ended %s ago",
				count(m.Calls, "call"), nameOf(m.Name), Brief(m.Times.Total()/calls), Brief(y.delay), waitsFor[stage], Brief(m.Ago))
		}
	}
}

func (l *symptomList) noteEnded(c snapshot.Call) {
	stage := c.Times.Longest()
	if c.Times[stage] < l.long() || c.Stream && stage != snapshot.Quota {
		return
	}
	y := symptom{Ends: c.Ends, stage: stage, at: snapshot.ServerSide, method: c.Method, delay: c.Times[stage], past: c.Ago > stillRecent, ended: true}
	if stage == snapshot.Quota && c.ClientQuota > y.delay/2 {
		y.at = snapshot.ClientSide
	}
	if stage == snapshot.Connecting {
		y.connected = !c.Abandoned || slices.ContainsFunc(l.source.Now.Connections, func(to snapshot.Connection) bool {
			return to.Side == snapshot.ClientSide && to.Server == c.Server
		})
		y.past = y.past || y.connected
	}
	l.note(y, "a call of %s took %s, of which %s was %s; it ended %s ago",
		nameOf(c.Method), Brief(c.Times.Total()), Brief(y.delay), waitsFor[stage], Brief(c.Ago))
}

// noteGroup is for calls that wait for every member. Their writer cannot tell in which stage.
func (l *symptomList) noteGroup(g snapshot.Group) {
	y := symptom{stage: snapshot.Unanswered, at: snapshot.ServerSide}
	var targets []string
	for _, m := range g.Members {
		targets = append(targets, m.Target)
		if m.Address != "" {
			y.members = append(y.members, m.Address)
		}
	}
	y.Ends = snapshot.Ends{Side: snapshot.ClientSide, Server: "the group of " + strings.Join(targets, ", ")}
	switch first := g.FirstAnswers; {
	case g.Waiting >= l.long():
		y.delay = g.Waiting
		l.note(y, "a group call has had no member's answer for %s", Brief(y.delay))
	case l.slowOnAverage(first.Sum, first.Answers):
		y.delay, y.past = first.Mean(), first.Ago > stillRecent
		l.note(y, "%s had their first answers after %s on average", count(first.Answers, "group call"), Brief(y.delay))
	case first.Worst >= l.long():
		y.delay, y.past = first.Worst, first.WorstAgo > stillRecent
		l.note(y, "a group call had its first answer after %s, %s ago", Brief(y.delay), Brief(first.WorstAgo))
	}
}
