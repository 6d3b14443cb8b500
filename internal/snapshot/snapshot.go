// Package snapshot is what can be observed of a process at one moment. It is the JSON that
// rpc/debug serves, and the input of a diagnosis. It holds no payloads and no metadata.
//
// Machines' clocks differ, so a snapshot has durations in place of instants.
package snapshot

import "time"

// Format is the version of the JSON. Fields may be added without a new one.
const Format = 1

// A Process is one process, or one simulated host.
type Process struct {
	Format int `json:"format"`
	// Name has the program, its process id and its machine.
	Name        string       `json:"name"`
	Time        time.Time    `json:"time"`
	Quotas      []Memory     `json:"quotas"`
	Connections []Connection `json:"connections"`
	// Calls are in flight. Those that have waited longest come first.
	Calls []Call `json:"calls"`
	// Slowest and Methods describe the calls that have ended in the last minute or so.
	Slowest []Call   `json:"slowest"`
	Methods []Method `json:"methods"`
	Groups  []Group  `json:"groups"`
	Ranks   []Rank   `json:"ranks"`
	// MoreConnections and MoreCalls count those that are left out.
	MoreConnections int `json:"more_connections,omitempty"`
	MoreCalls       int `json:"more_calls,omitempty"`
}

// A Side is one end of a connection.
type Side string

// The sides.
const (
	ClientSide Side = "client"
	ServerSide Side = "server"
)

// Other returns the side of the peer.
func (s Side) Other() Side {
	if s == ClientSide {
		return ServerSide
	}
	return ClientSide
}

// Ends name a connection by the addresses of its set-up, which are the same at both ends.
type Ends struct {
	// Side is that of the process that reports.
	Side   Side   `json:"side"`
	Client string `json:"client,omitempty"`
	Server string `json:"server"`
}

// Mirror returns the connection as its other end reports it.
func (e Ends) Mirror() Ends { return Ends{e.Side.Other(), e.Client, e.Server} }

// Of returns the address of a side.
func (e Ends) Of(side Side) string {
	if side == ClientSide {
		return e.Client
	}
	return e.Server
}

// Memory is the quota of a server or a client, named after one of its connections.
type Memory struct {
	Ends
	Limit int64 `json:"limit"`
	Used  int64 `json:"used"`
	// Uses has the bytes that are held for each purpose.
	Uses map[string]int64 `json:"uses"`
	// Waiting counts the messages that wait for room.
	Waiting int `json:"waiting"`
}

// A Connection is one end's view.
type Connection struct {
	Ends
	// Way says what carries it, and why nothing better does.
	Way      string `json:"way"`
	Calls    int    `json:"calls"`
	Sent     uint64 `json:"bytes_sent"`
	Received uint64 `json:"bytes_received"`
	Traffic
	// Ping is how long the peer's process took to answer one. Silent is set instead if nothing at
	// all came for that long.
	Ping   time.Duration `json:"ping_ns,omitempty"`
	Silent time.Duration `json:"silent_ns,omitempty"`
	// Curves show what this end sent, in short windows and then in long ones.
	Curves []Curve `json:"curves,omitempty"`
}

// Traffic is what one end knows of the packets.
type Traffic struct {
	RTT             time.Duration `json:"rtt_ns"`
	Packets         uint64        `json:"packets"`
	Retransmissions uint64        `json:"retransmissions"`
	Timeouts        uint64        `json:"timeouts"`
	Marks           uint64        `json:"marks"`
	// Duplicates counts the peer's packets that came twice.
	Duplicates uint64 `json:"duplicates"`
	// Spurious counts this end's packets that came twice, if the peer reports those, as TCP does.
	Spurious uint64 `json:"spurious,omitempty"`
}

// A Curve is a rate over time.
type Curve struct {
	Window  time.Duration `json:"window_ns"`
	Windows int           `json:"windows"`
	// Ago is how long ago the last window was.
	Ago   time.Duration `json:"ago_ns"`
	Steps []Step        `json:"steps"`
}

// A Step is a rate that holds from a window until the next step.
type Step struct {
	From int     `json:"from"`
	Mbps float64 `json:"mbps"`
}

// A Call is one call at one end.
type Call struct {
	Ends
	// Method is empty for a group's own streams, and at a server that has only been offered the call.
	Method string `json:"method"`
	Stream bool   `json:"stream,omitempty"`
	Times  Times  `json:"times_ns"`
	// ClientQuota is the part of the stage Quota in which a stream has waited for its client's own memory, apart from Wait.
	ClientQuota time.Duration `json:"client_quota_ns,omitempty"`
	// Wait is set while it is in flight. Held is how much of a server's quota it has then.
	Wait *Wait `json:"wait,omitempty"`
	Held int   `json:"held,omitempty"`
	// Ago is how long ago it ended. Abandoned says that it was cancelled, or lost or never got its connection.
	Ago       time.Duration `json:"ago_ns,omitempty"`
	Abandoned bool          `json:"abandoned,omitempty"`
}

// Delay leaves out the stages in which a stream may rightly stay for ever.
func (c *Call) Delay() time.Duration {
	if c.Stream {
		return c.Times.Total() - c.Times[Handler] - c.Times[Network] - c.Times[Unanswered]
	}
	return c.Times.Total()
}

// A Wait is the stage that a call is in.
type Wait struct {
	Stage Stage         `json:"stage"`
	At    Side          `json:"at"`
	For   time.Duration `json:"for_ns"`
	// Cause is why the last attempt to connect failed.
	Cause string `json:"cause,omitempty"`
}

// A Method adds up the unary calls of one method and one server that were timed.
type Method struct {
	Ends
	Name  string `json:"name"`
	Calls int    `json:"calls"`
	Times Times  `json:"times_ns"`
	// Ago is how long ago the last one ended.
	Ago time.Duration `json:"ago_ns"`
}

// A Group is a writer's view of one.
type Group struct {
	Name     string   `json:"name,omitempty"`
	Mode     string   `json:"mode"`
	Cause    string   `json:"cause,omitempty"`
	Position uint64   `json:"position"`
	Members  []Member `json:"members"`
	// Waiting is the age of the oldest call that no member has answered.
	Waiting time.Duration `json:"waiting_ns,omitempty"`
	// FirstAnswers says how long after its start each call has had its first answer.
	FirstAnswers Lateness `json:"first_answers"`
}

// A Member is one replica.
type Member struct {
	Target string `json:"target"`
	// Address is that of its connection, if it has one.
	Address  string `json:"address,omitempty"`
	State    string `json:"state"`
	Position uint64 `json:"position"`
	// Lag is the age of the oldest call that another member has answered, and this one has not.
	Lag      time.Duration `json:"lag_ns"`
	LagBytes int64         `json:"lag_bytes"`
	// Lateness says how long after the first member's its answers have come.
	Lateness
	// Out says that it does not count, since it is down or has missed some.
	Out       bool   `json:"out,omitempty"`
	Evictions uint64 `json:"evictions"`
	Cause     string `json:"cause,omitempty"`
}

// Lateness describes how late recent answers have been.
type Lateness struct {
	// Sum adds up the latest Answers, which span a second or two on a busy group. The last came Ago.
	Answers uint64        `json:"answers"`
	Sum     time.Duration `json:"lateness_ns"`
	Ago     time.Duration `json:"ago_ns,omitempty"`
	// Worst is the most of the last minute or so, and came WorstAgo.
	Worst    time.Duration `json:"worst_ns,omitempty"`
	WorstAgo time.Duration `json:"worst_ago_ns,omitempty"`
}

// Mean is that of the latest answers.
func (l Lateness) Mean() time.Duration {
	return time.Duration(float64(l.Sum) / float64(max(l.Answers, 1)))
}

// A Rank is one process's part in a job of collective operations.
type Rank struct {
	Job   string `json:"job"`
	Rank  int    `json:"rank"`
	Ranks int    `json:"ranks"`
	// Operations are the latest, oldest first.
	Operations []Operation `json:"operations"`
	// Idle is how long ago it left the last, unless it is still in that.
	Idle  time.Duration `json:"idle_ns,omitempty"`
	Flows []Flow        `json:"flows"`
}

// An Operation is one rank's part in one.
type Operation struct {
	// Number is the same at every rank.
	Number uint64 `json:"number"`
	Name   string `json:"name"`
	// Before is the time between the previous one and this, in which the rank computed.
	Before time.Duration `json:"before_ns"`
	Took   time.Duration `json:"took_ns"`
	// Unfinished says that the rank is still in it.
	Unfinished bool `json:"unfinished,omitempty"`
}

// A Flow is what a rank sends to another.
type Flow struct {
	To int `json:"to"`
	Traffic
	// Latency is the mean time from sending a message to its landing, and Path has the indexes of the
	// links that it takes. They come from a fabric's telemetry, and so from no process.
	Latency time.Duration `json:"-"`
	Path    []int         `json:"-"`
}
