package main

import (
	"errors"
	"time"
)

// A timeLimit is a flag's duration, which cannot be negative; 0 for no limit.
type timeLimit time.Duration

func (*timeLimit) Type() string { return "duration" }

func (l *timeLimit) String() string {
	if *l == 0 {
		return "" // keeps "(default 0s)" out of the help
	}
	return time.Duration(*l).String()
}

func (l *timeLimit) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("use a time such as 500ms, 5s or 2m, or 0 for no limit")
	}
	*l = timeLimit(d)
	return nil
}
