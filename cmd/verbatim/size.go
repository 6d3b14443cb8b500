package main

import (
	"fmt"
	"strings"

	"github.com/verbatim-rpc/verbatim/internal/spelling"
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
	if strings.EqualFold(text, "unlimited") {
		*s = -1
		return nil
	}
	n, err := spelling.Size(text)
	*s = byteSize(n)
	return err
}
