package cc

import "time"

const (
	defaultPaths, maxPaths = 16, 64
	// maxRun is a full batch of the largest packets, which share a source port.
	maxRun packets = 15
)

// A tokenPool steers packets without knowing anything of any one path. A packet
// that arrives in good time returns a token for its path, and the next to leave
// spends one. A late or lost packet returns none, so its path loses that share.
type tokenPool struct {
	spread
	run packets // or derived
	// A packet is late beyond the usual delay times 1+slack. Of the others' tokens
	// the share explore is given up too, so that a path that has recovered is found.
	slack, explore float64

	// tokens is a stack: what a shrinking window leaves over is not spent before news.
	tokens [256]uint8
	count  int
	usual  float64 // in nanoseconds
	proven uint8

	// Without a token a packet takes the last path of the spread, which moves on after a run.
	tried packets
	// owed is how many tokens exploring is due, and exploring how many it is taking.
	owed, exploring packets
}

func newTokenPool() tokenPool {
	return tokenPool{spread: spread{paths: derived}, run: derived, slack: 0.125, explore: 1.0 / 32}
}

func (p *tokenPool) params(mtu Bytes) []param {
	return []param{
		p.param(maxPaths),
		sizeParam("path_run", &p.run, mtu),
		fractionParam("path_slack", &p.slack, 0, 100),
		fractionParam("explore", &p.explore, 0, 1),
	}
}

// runFor lets one window try every path.
func (p *tokenPool) runFor(window packets) packets {
	n, _ := p.Paths()
	return max(orDerived(p.run, min(window/packets(n), maxRun)), 1)
}

func (p *tokenPool) take(window packets) uint8 {
	if p.count == 0 {
		return p.try(window)
	}
	p.count--
	return p.tokens[p.count]
}

func (p *tokenPool) try(window packets) uint8 {
	p.tried++
	if p.tried > p.runFor(window) {
		p.tried = 1
		return p.next()
	}
	return p.last
}

// give takes in a packet that arrived.
func (p *tokenPool) give(path uint8, delay time.Duration, window packets) {
	if p.usual == 0 {
		p.usual = float64(delay)
	}
	late := float64(delay) > p.usual*(1+p.slack)
	p.usual = blend(p.usual, float64(delay), 1/float64(max(window, 8)))
	p.owed += packets(p.explore)
	if p.owed >= p.runFor(window) {
		p.exploring, p.owed = p.owed, 0
	}
	switch {
	case late:
		path = p.try(window)
	case p.exploring >= 1:
		p.exploring--
		p.proven, path = path, p.try(window)
	default:
		p.proven = path
	}
	p.push(path)
}

// replace sends the resends of lost packets by a path that works.
func (p *tokenPool) replace(lost packets) {
	for range int(min(lost+1, packets(len(p.tokens)))) {
		p.push(p.proven)
	}
}

// restart forgets the tokens after a timeout. Every other time it falls back on
// path 0, the only one that a firewall between the ends is sure to let through.
func (p *tokenPool) restart() {
	p.count, p.tried = 0, maxRun
	if p.proven == 0 {
		p.proven = p.try(1)
	} else {
		p.proven = 0
	}
	p.push(p.proven)
}

func (p *tokenPool) push(path uint8) {
	p.count = min(p.count+1, len(p.tokens))
	p.tokens[p.count-1] = path
}
