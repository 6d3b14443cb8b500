package sim

import (
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

const (
	// A vector's elements are float32.
	elementSize = 4
	// segmentsInFlight is how many a rank works on at a time.
	segmentsInFlight = 4
	// maxStar is the most ranks that are put on one switch unasked.
	maxStar = 256
	// The workers of a switch's allreduce share a real vector, and the switch holds pieces for each.
	maxAggregated, maxWorkers = 1 << 30, 4096
)

var schedules = map[string]schedule.Algorithm{
	"ring": schedule.Ring, "rabenseifner": schedule.Rabenseifner, "doubling": schedule.Doubling, "rail": schedule.Rail, "rings": schedule.Rail,
}

func (c *Config) usesRails() bool { return c.Algorithm == "rail" || c.Algorithm == "rings" }

func (c *Config) usesTree() bool { return c.Algorithm == "rabenseifner" || c.Algorithm == "doubling" }

func (c *Config) topologyForAllReduce() string {
	switch {
	case c.usesRails():
		return "rail-only"
	case c.Algorithm == "switch", c.Hosts <= maxStar:
		return "star"
	}
	return "fat-tree"
}

func (c *Config) checkAllReduce() error {
	err := errors.Join(
		oneOf("algorithm", c.Algorithm), oneOf("placement", c.Placement),
		within("hosts", c.Hosts, 2, maxHosts), within("size", c.Size, 1, maxMessage),
	)
	switch {
	case err != nil:
		return err
	case c.Segment != 0 && c.Segment < 1<<10:
		return errors.New("--segment must be at least 1KiB, or 0 for messages that are not cut")
	case c.usesRails() && !c.hasRails():
		return fmt.Errorf("--algorithm %s is for servers of several GPUs; choose --topology rail-only or astral", c.Algorithm)
	case c.usesRails() && c.Hosts%c.GPUs != 0:
		return fmt.Errorf("--algorithm %s needs whole servers; make --hosts a multiple of --gpus, %d", c.Algorithm, c.GPUs)
	case c.Algorithm == "switch" && !c.isOneOf("star"):
		return errors.New("--algorithm switch puts the aggregator in the one switch of a star; choose that --topology, or another algorithm")
	case c.Algorithm == "switch" && c.Model == "packet" && (c.Size > maxAggregated || c.Hosts > maxWorkers):
		return fmt.Errorf("--algorithm switch can take %d hosts and 1GiB as packets; choose --model flow", maxWorkers)
	case c.usesTree() && c.Model == "packet" && c.Hosts*bits.Len(uint(c.Hosts)) > maxFlows:
		return fmt.Errorf("--algorithm %s would open over %d connections; lower --hosts, or choose --model flow", c.Algorithm, maxFlows)
	case c.Model == "flow" && c.Load > 0:
		return errors.New("--model flow runs an allreduce on an idle fabric; drop --load, or choose --model packet")
	}
	return nil
}

func (c *Config) elements() int { return int((c.Size + elementSize - 1) / elementSize) }

func (c *Config) schedulePlan() schedule.Plan {
	p := schedule.Plan{
		Algorithm: schedules[c.Algorithm], Ranks: c.Hosts, Length: c.elements(),
		Segment: int(c.Segment / elementSize), InFlight: segmentsInFlight, PerHost: c.GPUs,
	}
	if c.Algorithm == "rail" {
		p.Ratio = float64(c.InsideRate / c.Rate)
	}
	return p
}

// A timetable is a schedule in rounds, each of the steps that can be under way together.
// Each batch of segments goes through the same stages, a round for each.
type timetable struct {
	schedule.Schedule
	stages, batches int
	// distinct is how many of the first rounds it takes to see every pair of ranks that talk.
	distinct int
}

func (c *Config) timetable() *timetable {
	plan := c.schedulePlan()
	t := &timetable{Schedule: schedule.New(plan)}
	plan.Segment = 0
	uncut := schedule.New(plan)
	t.stages = uncut.Steps / uncut.Window
	t.batches, t.distinct = t.Steps/t.Window/t.stages, t.stages
	if !c.usesTree() {
		t.distinct = 1
	}
	return t
}

// bytesOf is the size of a step's message. One that is empty still takes a packet.
func bytesOf(r schedule.Range) int64 { return max(int64(r.Len())*elementSize, 1) }

// pairPort is the source port from one rank to another, which is the same in both models.
func (w *world) pairPort(from, to int) uint16 {
	return uint16(udpPort + rand.New(rand.NewPCG(w.cfg.Seed<<2|portStream, uint64(from)<<32|uint64(to))).IntN(sourcePorts))
}

// placeRanks returns each rank's host. Servers stay whole.
func (w *world) placeRanks() []fabric.Address {
	c, together := w.cfg, 1
	if c.hasRails() {
		together = c.GPUs
	}
	hosts := make([]fabric.Address, c.Hosts)
	order := rand.New(rand.NewPCG(c.Seed, placementStream)).Perm((c.Hosts + together - 1) / together)
	for rank := range hosts {
		hosts[rank] = fabric.Address(rank)
		if c.Placement == "random" {
			hosts[rank] = fabric.Address(order[rank/together]*together + rank%together)
		}
	}
	return hosts
}

// An operation is an allreduce that can be run again and again.
type operation interface {
	start()
	// progress returns the share that is done. At 1, end is when the last rank had its result.
	progress() (share float64, end time.Duration)
}

// repeated is the job that runs an operation until the run's duration has passed.
type repeated struct {
	*world
	operation
	startedAt, total time.Duration
	count            int
	running          bool
}

func (w *world) allReduce() iter.Seq[flow] {
	c := w.cfg
	switch p, _ := w.model.(*packets); {
	case p == nil && c.usesTree():
		w.job = w.newTreeEstimate()
	case p == nil && c.Algorithm == "switch":
		w.job = switchEstimate{w}
	case p == nil:
		w.job = w.newRingEstimate()
	case c.Algorithm == "switch":
		w.job = &repeated{world: w, operation: p.newAggregation()}
	default:
		w.job = &repeated{world: w, operation: w.connectRanks(p, c.timetable(), w.placeRanks())}
	}
	if c.Load == 0 {
		return noFlows
	}
	return w.uniform(c.Hosts)
}

func (j *repeated) poll() float64 {
	share := 0.0
	if j.running {
		var end time.Duration
		share, end = j.progress()
		if share == 1 {
			j.running, j.count, j.total, share = false, j.count+1, j.total+end-j.startedAt, 0
		}
	}
	if !j.running {
		if j.count > 0 && j.total >= j.cfg.Duration {
			return 1
		}
		j.running, j.startedAt = true, j.now
		j.start()
	}
	if j.count == 0 {
		// How many there will be is not known yet.
		return share * min(float64(j.now+1)/float64(j.cfg.Duration+1), 1)
	}
	each := float64(j.total) / float64(j.count)
	return (float64(j.total) + share*each) / (float64(j.cfg.Duration) + each)
}

func (j *repeated) report(r *Result) {
	if j.running {
		r.Unfinished, j.count, j.total = 1, j.count+1, j.total+j.now-j.startedAt
		r.Warnings = append(r.Warnings, "the allreduce did not finish, so its time is a lower bound")
	}
	j.describeAllReduce(r, j.total, j.count)
	if a, ok := j.operation.(*aggregation); ok {
		a.report(r)
	}
}

// describeAllReduce is told what so many operations took together.
func (w *world) describeAllReduce(r *Result, total time.Duration, count int) {
	c, each := w.cfg, max(total/time.Duration(count), 1)
	if c.Model == "flow" { // its fabric is idle, so every repetition takes the same time
		count = int(max((c.Duration+each-1)/each, 1))
		total = each * time.Duration(count)
	}
	r.Algorithm, r.Ranks, r.Operations, r.Time = c.Algorithm, c.Hosts, count, microseconds(each)
	r.Duration = float64(total) / float64(time.Millisecond)
	rate := gbps(int64(c.Size), each)
	r.Goodput, r.Bus = round(rate), round(rate*2*float64(c.Hosts-1)/float64(c.Hosts))
}
