package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/sim"
)

// A simSetting is a flag that sets a field of a run, and takes a list of values.
type simSetting struct {
	name, usage, kind string
	get               func(*sim.Config) string
	set               func(*sim.Config, string) error

	values   []string
	fallback string
}

func (s *simSetting) Type() string   { return s.kind }
func (s *simSetting) String() string { return s.fallback }

func (s *simSetting) Set(list string) error {
	for value := range strings.SplitSeq(list, ",") {
		value = strings.TrimSpace(value)
		if value == "" {
			return errors.New("a value is missing")
		}
		s.values = append(s.values, value)
	}
	return nil
}

// A notation is how one type of value is written.
type notation[T any] struct {
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (n notation[T]) flag(name, usage string, field func(*sim.Config) *T) *simSetting {
	return &simSetting{
		name: name, usage: usage, kind: n.kind,
		get: func(c *sim.Config) string { return n.format(*field(c)) },
		set: func(c *sim.Config, text string) (err error) {
			*field(c), err = n.parse(text)
			return err
		},
	}
}

// nameFlag is a setting whose values are among sim.Choices.
func nameFlag(name, usage string, field func(*sim.Config) *string) *simSetting {
	parse := func(text string) (string, error) { return spelling.Name(text, sim.Choices(name)...), nil }
	return notation[string]{"name", parse, sprint[string]}.flag(name, usage, field)
}

// hinted replaces a parser's error with an example.
func hinted[T any](parse func(string) (T, error), hint string) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		if err != nil {
			err = errors.New("use " + hint)
		}
		return value, err
	}
}

func sprint[T any](value T) string { return fmt.Sprint(value) }

// then adds an effect to setting s.
func (s *simSetting) then(effect func(*sim.Config)) *simSetting {
	set := s.set
	s.set = func(c *sim.Config, text string) error {
		err := set(c, text)
		effect(c)
		return err
	}
	return s
}

// parted is the notation of several values with colons between them.
func parted[T any](one notation[T]) notation[[]T] {
	parse := func(text string) (values []T, err error) {
		for part := range strings.SplitSeq(text, ":") {
			value, err := one.parse(strings.TrimSpace(part))
			if err != nil {
				return nil, err
			}
			values = append(values, value)
		}
		return values, nil
	}
	return notation[[]T]{"N:N", parse, func(values []T) string {
		var parts []string
		for _, value := range values {
			parts = append(parts, one.format(value))
		}
		return strings.Join(parts, ":")
	}}
}

// file is the notation of a file, which is read once however many runs use it.
func file[T any](load func(string) (*T, error), name func(*T) string) notation[*T] {
	loaded := map[string]*T{}
	parse := func(text string) (_ *T, err error) {
		if loaded[text] == nil {
			loaded[text], err = load(text)
		}
		return loaded[text], err
	}
	return notation[*T]{"file", parse, func(value *T) string {
		if value == nil {
			return ""
		}
		return name(value)
	}}
}

// topologyFlag takes a name, or else a file.
func topologyFlag(usage string) *simSetting {
	names, wiring := sim.Choices("topology"), file(sim.LoadWiring, func(w *sim.Wiring) string { return w.Name })
	s := nameFlag("topology", usage, func(c *sim.Config) *string { return &c.Topology })
	s.set = func(c *sim.Config, text string) (err error) {
		c.Topology = spelling.Name(text, names...)
		if slices.Contains(names, c.Topology) {
			return nil
		}
		c.Wiring, err = wiring.parse(text)
		if errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("it is no file, and none of %s", strings.Join(names, ", "))
		}
		c.Topology = wiring.format(c.Wiring)
		return err
	}
	return s
}

// parseControllers spells each name in a mix such as DCQCN:3+Swift.
func parseControllers(text string) (string, error) {
	parts := strings.Split(text, "+")
	for i, part := range parts {
		name, share, given := strings.Cut(part, ":")
		parts[i] = spelling.Name(strings.TrimSpace(name), sim.Choices("cc")...)
		if given {
			parts[i] += ":" + strings.TrimSpace(share)
		}
	}
	return strings.Join(parts, "+"), nil
}

func parseDistance(text string) (kilometres float64, err error) {
	return strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.ToLower(text), "km")), 64)
}

func parseRate(text string) (cc.Rate, error) {
	rate, err := spelling.Rate(text)
	return cc.Rate(rate), err
}

func parseSize[T ~int | ~int64](text string) (T, error) {
	size, err := spelling.Size(text)
	return T(size), err
}

func formatSimSize(n cc.Bytes) string {
	switch {
	case n == 0:
		return ""
	case n%1e6 == 0:
		return fmt.Sprint(n/1e6, "MB")
	case n%1e3 == 0:
		return fmt.Sprint(n/1e3, "KB")
	}
	return new(byteSize(n)).String()
}

func parseFloat(text string) (float64, error) { return strconv.ParseFloat(text, 64) }

func parseThreshold(text string) (float64, error) {
	if strings.EqualFold(text, "learned") {
		return -1, nil
	}
	packets, err := strconv.ParseFloat(text, 64)
	if err != nil || packets < 0 {
		return 0, errors.New("use a number of packets from 0, inf or learned")
	}
	return packets, nil
}

func formatThreshold(packets float64) string {
	if packets < 0 {
		return "learned"
	}
	return strings.ToLower(strings.TrimPrefix(sprint(packets), "+"))
}
