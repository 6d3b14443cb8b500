package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A byteSize is a flag's number of bytes; negative for no limit.
type byteSize int64

var byteSizeUnits = []string{"", "KiB", "MiB", "GiB"}

func (*byteSize) Type() string { return "size" }

func (s *byteSize) String() string {
	if *s < 0 {
		return "unlimited"
	}
	n, unit := int64(*s), 0
	for ; n > 0 && n%1024 == 0 && unit < len(byteSizeUnits)-1; unit++ {
		n /= 1024
	}
	return fmt.Sprint(n, byteSizeUnits[unit])
}

func (s *byteSize) Set(text string) error {
	if text == "unlimited" {
		*s = -1
		return nil
	}
	for i, unit := range byteSizeUnits {
		digits, ok := strings.CutSuffix(text, unit)
		if n, err := strconv.ParseUint(digits, 10, 64); ok && err == nil && n <= math.MaxInt64>>(10*i) {
			*s = byteSize(n << (10 * i))
			return nil
		}
	}
	return errors.New("use a size such as 65536, 64KiB, 8MiB or 2GiB")
}
