package cc

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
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

var (
	rateUnits = map[string]float64{"bps": 1.0 / 8, "Kbps": 1e3 / 8, "Mbps": 1e6 / 8, "Gbps": 1e9 / 8, "Tbps": 1e12 / 8}
	sizeUnits = map[string]float64{"": 1, "B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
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
	return param{name, "a rate from 1Kbps to 100Tbps, such as 40Mbps or 2.5Gbps", func(text string) bool {
		number, unit := splitUnit(text)
		*into = Rate(number * rateUnits[unit])
		return slowestRate <= *into && *into <= fastestRate
	}}
}

// sizeParam takes bytes, or packets of mtu bytes.
func sizeParam(name string, into *packets, mtu Bytes) param {
	return param{name, "a size from 0.001pkt to 1GiB, such as 200KB, 1MiB or 4pkt", func(text string) bool {
		number, unit := splitUnit(text)
		if unit != "pkt" {
			number *= sizeUnits[unit] / float64(mtu)
		}
		*into = packets(number)
		return fewestPackets <= *into && *into <= packetsIn(largestSize, mtu)
	}}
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

// splitUnit cuts "2.5Gbps" in two. A number that does not parse is NaN, which
// lies in no range.
func splitUnit(text string) (number float64, unit string) {
	end := strings.LastIndexAny(text, "0123456789") + 1
	number, err := strconv.ParseFloat(text[:end], 64)
	if err != nil {
		number = math.NaN()
	}
	return number, text[end:]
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
