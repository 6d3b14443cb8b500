package cc

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/spelling"
)

// derived is the value of a parameter that follows the measured path, since the
// user did not set it. No parameter accepts a negative value.
const derived = -1

// No duration, rate or size is sensible beyond these, and within them none of
// the controllers' arithmetic overflows.
const (
	longestDuration = time.Minute

	slowestRate Rate = 1e3 / 8
	fastestRate Rate = 1e14 / 8

	fewestPackets packets = 0.001
	largestSize   Bytes   = 1 << 30
)

// A param is one setting of a controller.
type param struct {
	name string
	// want describes the valid values, to follow "must be".
	want string
	// set stores a value, and reports whether it is valid.
	set func(text string) bool
}

// parse stores params through the table of the named controller.
func parse(controller string, params Params, table []param) error {
	for _, name := range slices.Sorted(maps.Keys(params)) {
		i := slices.IndexFunc(table, func(p param) bool { return p.name == name })
		if i < 0 {
			return fmt.Errorf("the controller %s has no parameter %.40q; it has %s", controller, name, paramNames(table))
		}
		if !table[i].set(params[name]) {
			return fmt.Errorf("the controller %s: %s must be %s, not %.40q", controller, name, table[i].want, params[name])
		}
	}
	return nil
}

func paramNames(table []param) string {
	names := []string{"reserve"} // Register adds it
	for _, p := range table {
		names = append(names, p.name)
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

func durationParam(name string, into *time.Duration, least time.Duration) param {
	return param{name, fmt.Sprintf("a duration from %v to 1m, such as 50us", least), func(text string) bool {
		d, err := time.ParseDuration(text)
		*into = d
		return err == nil && least <= d && d <= longestDuration
	}}
}

func rateParam(name string, into *Rate) param {
	return param{name, "a rate from 1Kbps to 100Tbps, such as 40Mbps, 2.5Gbps or 5MB/s", func(text string) bool {
		rate, err := spelling.Rate(text)
		*into = Rate(rate)
		return err == nil && slowestRate <= *into && *into <= fastestRate
	}}
}

// sizeParam takes bytes, or packets of mtu bytes.
func sizeParam(name string, into *packets, mtu Bytes) param {
	return param{name, "a size from 0.001pkt to 1GiB, such as 200KB, 1.5MiB or 4pkt", func(text string) bool {
		size, err := parsePackets(text, mtu)
		*into = size
		return err == nil && fewestPackets <= size && size <= packetsIn(largestSize, mtu)
	}}
}

func parsePackets(text string, mtu Bytes) (packets, error) {
	if number, inPackets := strings.CutSuffix(text, "pkt"); inPackets {
		n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		return packets(n), err
	}
	size, err := spelling.Size(text)
	return packetsIn(Bytes(size), mtu), err
}

func fractionParam(name string, into *float64, least, most float64) param {
	return param{name, fmt.Sprintf("a number from %v to %v", least, most), func(text string) bool {
		x, err := strconv.ParseFloat(text, 64)
		*into = x
		return err == nil && least <= x && x <= most
	}}
}

func countParam(name string, into *int, least, most int) param {
	return param{name, fmt.Sprintf("a whole number from %d to %d", least, most), func(text string) bool {
		n, err := strconv.Atoi(text)
		*into = n
		return err == nil && least <= n && n <= most
	}}
}

func switchParam(name string, into *bool) param {
	return param{name, "on or off", func(text string) bool {
		*into = text == "on"
		return text == "on" || text == "off"
	}}
}

// orDerived returns a parameter's value, or else what the path suggests.
func orDerived[T ~int64 | ~float64](value, suggested T) T {
	if value == derived {
		return suggested
	}
	return value
}

// errOrder refuses two parameters whose values are the wrong way round.
func errOrder(controller, lower, higher string) error {
	return fmt.Errorf("the controller %s: %s must be less than %s", controller, lower, higher)
}
