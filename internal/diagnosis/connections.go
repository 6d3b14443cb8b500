package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// connection returns a process's end of a connection, or nil.
func connection(p *snapshot.Process, ends snapshot.Ends) *snapshot.Connection {
	if p == nil {
		return nil
	}
	i := slices.IndexFunc(p.Connections, func(c snapshot.Connection) bool { return c.Ends == ends })
	if i < 0 {
		return nil
	}
	return &p.Connections[i]
}

// peerOf returns the source at the other end of a connection, if it has been read.
func (a *analysis) peerOf(ends snapshot.Ends) *Source {
	i := slices.IndexFunc(a.read, func(s Source) bool { return connection(s.Now, ends.Mirror()) != nil })
	if i < 0 {
		return nil
	}
	return &a.read[i]
}

// findSilence tells a process that is stopped from a path that is dead.
func (a *analysis) findSilence() {
	for _, s := range a.read {
		for _, c := range s.Now.Connections {
			if c.Silent == 0 {
				continue
			}
			side := c.Side.Other()
			f := Finding{Cause: DeadPath, Blamed: c.Of(side), delay: c.Silent, Evidence: []string{
				fmt.Sprintf("%s pinged it over %s, and heard nothing for %s, with %s in flight.", s.Name, c.Way, Brief(c.Silent), count(c.Calls, "call")),
			}}
			peer, earlier, overTCP := a.peerOf(c.Ends), connection(s.Earlier, c.Ends), strings.HasPrefix(c.Way, "tcp")
			switch {
			case peer != nil:
				f.Blamed = c.Server
				f.Sentence = fmt.Sprintf("Packets do not get through between %s and the server at %s, though both run; check the links and firewalls between them.", c.Client, c.Server)
				f.Evidence = append(f.Evidence, peer.Name+" is the other end, and answers.")
			case overTCP && earlier != nil && tallyOf(&c.Traffic, nil).since(tallyOf(&earlier.Traffic, nil)).needed() > 0:
				f.Sentence = fmt.Sprintf("The machine of the %s at %s is down or cut off.", side, f.Blamed)
				f.Evidence = append(f.Evidence, "Its kernel acknowledges nothing, as it would for a process that is stopped.")
			default:
				f.Cause = FrozenClient
				if side == snapshot.ServerSide {
					f.Cause = FrozenServer
				}
				f.Sentence = fmt.Sprintf("The %s at %s is frozen: it keeps its connection and answers nothing; see whether it is stopped, swapping or starved of CPU.", side, f.Blamed)
				if !overTCP && !strings.HasPrefix(c.Way, "shm") && !a.anySilent() {
					f.Evidence = append(f.Evidence, "A path that drops every packet would look the same; add its URL to tell.")
				}
			}
			a.add(f)
		}
	}
}

func (a *analysis) anySilent() bool {
	return slices.ContainsFunc(a.Sources, func(s Source) bool { return s.Silent > 0 })
}

// findSilentSources takes a page that does not answer as evidence against whoever is silent to its peers.
func (a *analysis) findSilentSources() {
	suspect := slices.IndexFunc(a.findings, func(f Finding) bool {
		return f.Cause == FrozenServer || f.Cause == FrozenClient || f.Cause == DeadHost
	})
	for _, s := range a.Sources {
		line := fmt.Sprintf("The machine of %s took the request for its page, and no answer came in %s.", s.Name, Brief(s.Silent))
		switch {
		case s.Silent == 0:
		case suspect >= 0:
			a.findings[suspect].Evidence = append(a.findings[suspect].Evidence, line)
		default:
			a.add(Finding{Cause: FrozenServer, Blamed: s.Name, Evidence: []string{line},
				Sentence: fmt.Sprintf("The process at %s is frozen; see whether it is stopped, swapping or starved of CPU.", s.Name)})
		}
	}
}

// silent reports whether either end of a connection has been found not to answer, which explains all else about it.
func (a *analysis) silent(ends snapshot.Ends) bool {
	return a.find(ends.Server, FrozenServer, DeadPath) != nil || a.find(ends.Client, FrozenClient, DeadPath) != nil
}
