// Package diagnosis names the likely cause of slow calls and collective operations from snapshots of
// processes. Like Astral it compares hosts first, and then descends the layers. It serves
// "verbatim diagnose", the page of rpc/debug and the simulator alike.
package diagnosis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// DefaultSlow suits real processes. A busy machine's scheduler can cause less.
const DefaultSlow = 10 * time.Millisecond

// Input is all that has been observed.
type Input struct {
	Sources []Source
	// Links has the counters of the fabric, if those are known.
	Links []snapshot.Link
	// Forecast is how long an operation should take on that fabric.
	Forecast time.Duration
	// Slow is the mean wait from which calls are slow. A single wait is from 20 times that.
	Slow time.Duration
}

// A Source is one process.
type Source struct {
	Name string
	// Now is nil if it could not be read. Earlier may be, and tells which of its counts are recent.
	Now, Earlier *snapshot.Process
	// Silent is how long it was waited for, if its machine took the request and it never answered.
	Silent time.Duration
}

// A Cause is a kind of trouble.
type Cause string

// The causes.
const (
	None           Cause = "none"
	DeadHost       Cause = "dead-host"
	LateRank       Cause = "late-rank"
	LaggingReplica Cause = "lagging-replica"
	FrozenServer   Cause = "frozen-server"
	FrozenClient   Cause = "frozen-client"
	DeadPath       Cause = "dead-path"
	NoConnection   Cause = "no-connection"
	SlowConnection Cause = "slow-connection"
	FullQuota      Cause = "full-quota"
	UnreadStream   Cause = "unread-stream"
	SlowHandler    Cause = "slow-handler"
	PacketLoss     Cause = "packet-loss"
	PauseStorm     Cause = "pause-storm"
	LossyLink      Cause = "lossy-link"
	Collision      Cause = "collision"
	Congestion     Cause = "congestion"
	BusyServer     Cause = "busy-server"
	Unknown        Cause = "unknown"
)

// precedence puts each cause before those that it can bring about, or that say less.
var precedence = []Cause{
	DeadHost, LateRank, LaggingReplica, FrozenServer, FrozenClient, DeadPath, NoConnection, SlowConnection, FullQuota, UnreadStream,
	SlowHandler, PauseStorm, LossyLink, Collision, Congestion, PacketLoss, BusyServer, Unknown,
}

// A Finding is one cause.
type Finding struct {
	Cause Cause `json:"cause"`
	// Blamed is an address, a member's target, a rank or a link.
	Blamed   string   `json:"blamed,omitempty"`
	Sentence string   `json:"sentence"`
	Evidence []string `json:"evidence,omitempty"`

	// past says that it is no longer going on, and victim that another finding may explain it.
	past, victim bool
	// delay is the longest wait that it has caused.
	delay time.Duration
}

// A Report has the likeliest finding, and the others after it.
type Report struct {
	Finding
	Others []Finding `json:"others,omitempty"`
}

type analysis struct {
	Input
	// read are the sources that have a snapshot.
	read     []Source
	findings []Finding
}

// Analyse never fails: its answer may be None or Unknown.
func Analyse(in Input) Report {
	a := &analysis{Input: in, read: slices.DeleteFunc(slices.Clone(in.Sources), func(s Source) bool { return s.Now == nil })}
	a.findSilence()
	a.findLoss()
	a.findWaits()
	a.findLaggards()
	a.findInJobs()
	a.findSilentSources()
	if len(a.findings) == 0 {
		return Report{Finding: a.noFinding()}
	}
	slices.SortStableFunc(a.findings, func(x, y Finding) int {
		return cmp.Or(
			falseFirst(x.victim, y.victim), falseFirst(x.Cause == Unknown, y.Cause == Unknown), falseFirst(x.past, y.past),
			cmp.Compare(slices.Index(precedence, x.Cause), slices.Index(precedence, y.Cause)), cmp.Compare(y.delay, x.delay),
		)
	})
	return Report{a.findings[0], a.findings[1:]}
}

func (a *analysis) noFinding() Finding {
	f := Finding{Cause: None, Sentence: "Nothing is wrong.", Evidence: a.summary()}
	if unread := len(a.Sources) - len(a.read); unread > 0 {
		f.Cause = Unknown
		f.Sentence = fmt.Sprintf("The cause is unknown: what could be read shows no fault, but %d of the %d processes could not be.", unread, len(a.Sources))
	}
	return f
}

func falseFirst(x, y bool) int {
	switch {
	case x == y:
		return 0
	case y:
		return -1
	}
	return 1
}

// long is the single wait from which something is wrong.
func (a *analysis) long() time.Duration { return 20 * a.Slow }

// slowOnAverage reports whether n waits that add up to sum are slow, and enough to tell.
func (a *analysis) slowOnAverage(sum time.Duration, n uint64) bool {
	return sum >= a.long() && float64(sum) >= float64(a.Slow)*float64(n)
}

// add joins f to an earlier finding of the same cause and culprit, if there is one.
func (a *analysis) add(f Finding) {
	const mostEvidence = 6
	earlier := a.find(f.Blamed, f.Cause)
	if earlier == nil {
		a.findings = append(a.findings, f)
		return
	}
	earlier.past, earlier.delay = earlier.past && f.past, max(earlier.delay, f.delay)
	for _, line := range f.Evidence {
		if len(earlier.Evidence) < mostEvidence && !slices.Contains(earlier.Evidence, line) {
			earlier.Evidence = append(earlier.Evidence, line)
		}
	}
}

// find returns a finding that blames someone for one of some causes, or for any if none is named.
func (a *analysis) find(blamed string, causes ...Cause) *Finding {
	i := slices.IndexFunc(a.findings, func(f Finding) bool {
		return f.Blamed == blamed && (len(causes) == 0 || slices.Contains(causes, f.Cause))
	})
	if i < 0 {
		return nil
	}
	return &a.findings[i]
}

// summary says what was looked at.
func (a *analysis) summary() (lines []string) {
	for _, s := range a.read {
		p, timed := s.Now, 0
		for _, m := range p.Methods {
			timed += m.Calls
		}
		line := fmt.Sprintf("%s has %s and %s in flight, and has timed %s of late", s.Name,
			count(len(p.Connections)+p.MoreConnections, "connection"), count(len(p.Calls)+p.MoreCalls, "call"), count(timed, "call"))
		if len(p.Slowest) > 0 {
			line += "; the slowest took " + Brief(p.Slowest[0].Delay())
		}
		for _, r := range p.Ranks {
			line += fmt.Sprintf("; it is rank %d of %d", r.Rank, r.Ranks)
		}
		lines = append(lines, line+".")
	}
	return lines
}

// Brief gives a duration to three digits.
func Brief(d time.Duration) string {
	return d.Round(time.Duration(math.Pow10(max(int(math.Log10(max(float64(d), 1)))-2, 0)))).String()
}

func count[N int | uint64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
