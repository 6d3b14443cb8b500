// Package spelling reads sizes, rates and names as people type them.
package spelling

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

var (
	errSize  = errors.New("use a size such as 65536, 240KB or 8MiB")
	errRate  = errors.New("use a rate such as 100Gbps, in bits, or 12.5GB/s, in bytes")
	errComma = errors.New("a comma may mark thousands or decimals; drop it, or use a point")
	errBits  = errors.New("a small b may mean bits; give bytes, as in 12MB or 12MiB")
)

var sizeInBits = regexp.MustCompile(`[KMGT]i?b$`)

// Size reads a number of bytes. K, M and G are powers of 1,000, and Ki, Mi and Gi of 1,024.
func Size(text string) (int64, error) {
	text = strings.TrimSpace(text)
	switch {
	case strings.Contains(text, ","):
		return 0, errComma
	case sizeInBits.MatchString(text):
		return 0, errBits
	}
	n, err := humanize.ParseBigBytes(text) // ParseBytes makes 8,199,999 of 8.2MB
	if err != nil || !n.IsInt64() {
		return 0, errSize
	}
	return n.Int64(), nil
}

// A rate is an amount with its prefix, and then a unit. Only its case tells b from B, so
// "GBPS" is neither. A prefix alone counts bits, as in "100G".
var (
	rateInBits  = regexp.MustCompile(`^(?:(` + amount + prefix + `?)(?:b|(?i:bits?))(?i:ps|/s|/sec)?|(` + amount + prefix + `))$`)
	rateInBytes = regexp.MustCompile(`^(` + amount + prefix + `?)(?:B|(?i:bytes?))(?:ps|/s|/sec)$`)
)

const (
	amount = `[\d.,]+\s*`
	prefix = `(?i:[kmgt]i?)`
)

// Rate reads a rate in bits or in bytes, and returns it in bytes per second.
func Rate(text string) (float64, error) {
	text = strings.TrimSpace(text)
	if parts := rateInBits.FindStringSubmatch(text); parts != nil {
		bits, err := count(parts[1] + parts[2])
		return bits / 8, err
	}
	if parts := rateInBytes.FindStringSubmatch(text); parts != nil {
		return count(parts[1])
	}
	return 0, errRate
}

func count(text string) (float64, error) {
	n, err := Size(text)
	if errors.Is(err, errSize) {
		return 0, errRate
	}
	return float64(n), err
}

var punctuation = strings.NewReplacer("-", "", "_", "", " ", "", "/", "")

// Name returns the choice that text spells, whatever its capitals and hyphens. If there
// is none it returns text, for the caller's own check to refuse.
func Name[T ~string](text T, choices ...T) T {
	i := slices.IndexFunc(choices, func(choice T) bool {
		return strings.EqualFold(punctuation.Replace(string(choice)), punctuation.Replace(string(text)))
	})
	if i < 0 || slices.Contains(choices, text) {
		return text
	}
	return choices[i]
}
