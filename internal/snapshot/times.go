package snapshot

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// A Stage is something that a call can wait for. Its numbers are on the wire.
type Stage uint8

// The stages.
const (
	// Connecting is a Client's wait for any connection.
	Connecting Stage = iota
	// Credit is a sender's wait for leave to send.
	Credit
	// Quota is a wait for the receiver's memory.
	Quota
	// Unread is the time in which a stream's receiver holds its sender back by not reading.
	Unread
	// Network lasts until the other process has read a message.
	Network
	// Queue lasts from a request's arrival until its handler starts.
	Queue
	Handler
	// Unanswered is the time after a request has left, for which its server has not accounted.
	Unanswered
	Stages
)

var stageNames = [Stages]string{"connection", "credit", "quota", "unread", "network", "queue", "handler", "unanswered"}

func (s Stage) String() string { return stageNames[s] }

// MarshalText implements [encoding.TextMarshaler].
func (s Stage) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Stage) UnmarshalText(text []byte) error {
	i := slices.Index(stageNames[:], string(text))
	if i < 0 {
		return fmt.Errorf("there is no stage %.40q", text)
	}
	*s = Stage(i)
	return nil
}

// Times has the time spent in each stage.
type Times [Stages]time.Duration

// Total adds up the stages.
func (t Times) Total() (sum time.Duration) {
	for _, d := range t {
		sum += d
	}
	return sum
}

// Longest returns the stage that took the most.
func (t Times) Longest() Stage { return Stage(slices.Index(t[:], slices.Max(t[:]))) }

// Plus adds stage to stage.
func (t Times) Plus(more Times) Times {
	for stage, d := range more {
		t[stage] += d
	}
	return t
}

// MarshalJSON makes an object of the stages that took any time.
func (t Times) MarshalJSON() ([]byte, error) {
	named := make(map[Stage]time.Duration)
	for stage, d := range t {
		if d != 0 {
			named[Stage(stage)] = d
		}
	}
	return json.Marshal(named)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (t *Times) UnmarshalJSON(data []byte) error {
	var named map[Stage]time.Duration
	err := json.Unmarshal(data, &named)
	for stage, d := range named {
		t[stage] = d
	}
	return err
}
