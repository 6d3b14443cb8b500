package schedule

// circulate is a stage of a ring of n places: n-1 stages reduce, and as many gather. In between,
// place r has the finished chunk r+shift+1.
func circulate(n, place, stage, shift int, v Range) Step {
	chunk := place + shift - stage
	return Step{
		To: wrap(place+1, n), Send: v.Part(wrap(chunk, n), n),
		From: wrap(place-1, n), Receive: v.Part(wrap(chunk-1, n), n),
		Reduce: stage < n-1,
	}
}

// exchange is a stage of all-to-all. A rank's own part takes no message.
func exchange(n, rank, stage int, v Range) Step {
	to, from := wrap(rank+stage+1, n), wrap(rank-stage-1, n)
	return Step{To: to, Send: v.Part(to, n), From: from, Receive: v.Part(from, n)}
}

// disseminate is a stage of a barrier. After stage k, a rank has heard of the 2^(k+1)-1 before it.
func disseminate(n, rank, stage int) Step {
	return Step{To: wrap(rank+1<<stage, n), From: wrap(rank-1<<stage, n)}
}

// spread is a stage of a broadcast. The places from first on are sent the vector, each by the
// one that is distance before it.
func spread(p *Plan, rank, stage int) Step {
	first, distance := stage+1, 1
	if p.Algorithm != Ring {
		first, distance = 1<<stage, 1<<stage
	}
	receives := func(place int) bool { return first <= place && place < min(first+distance, p.Ranks) }
	step, place := idle, wrap(rank-p.Root, p.Ranks)
	if receives(place + distance) {
		step.To, step.Send = wrap(rank+distance, p.Ranks), Range{0, p.Length}
	}
	if receives(place) {
		step.From, step.Receive = wrap(rank-distance, p.Ranks), Range{0, p.Length}
	}
	return step
}
