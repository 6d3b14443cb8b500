package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A share is a flag's fraction, which may be typed as a percentage.
type share float64

func (*share) Type() string { return "share" }

func (s *share) String() string { return fmt.Sprint(float64(*s)) }

func (s *share) Set(text string) error {
	x, err := parseShare(text)
	*s = share(x)
	return err
}

func parseShare(text string) (float64, error) {
	number, percent := strings.CutSuffix(text, "%")
	x, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil {
		return 0, errors.New("use a share such as 0.05 or 5%")
	}
	if percent {
		x /= 100
	}
	return x, nil
}
