package rpc

import (
	"slices"
	"strings"
	"testing"
)

// FuzzTargetLists checks that each address of a list gets the list's scheme and options and
// nothing else, and that a list which is accepted has as many addresses as it names.
func FuzzTargetLists(f *testing.F) {
	f.Add("", "localhost:7000", "")
	f.Add("rc", "a:1, [::1]:2 ,c:3", "device=x,y&also=b,c")
	f.Add("tcp", "a:1,,", "note=b://c?d")
	f.Fuzz(func(t *testing.T, scheme, list, options string) {
		if strings.ContainsAny(scheme, ":?") || strings.Contains(list, "?") || scheme == "" && strings.Contains(list, "://") {
			t.Skip("the parts would run into each other")
		}
		if scheme != "" {
			scheme += "://"
		}
		if options != "" {
			options = "?" + options
		}
		var want []string
		for address := range strings.SplitSeq(list, ",") {
			want = append(want, scheme+strings.TrimSpace(address)+options)
		}
		target := scheme + list + options
		if got := splitTarget(target); !slices.Equal(got, want) {
			t.Fatalf("%q is split into %q, want %q", target, got, want)
		}

		// A Client would dial, so this stops short of one.
		cfg, accepted := configureDial(target, nil), 0
		for _, single := range want {
			if _, err := cfg.parse(single); err == nil {
				accepted++
			}
		}
		addresses := cfg.addresses()
		if len(addresses) != accepted || slices.ContainsFunc(addresses, func(a string) bool { return a == "" || strings.ContainsAny(a, ",?") }) {
			t.Errorf("%q has %d good parts, and the addresses %q", target, accepted, addresses)
		}
	})
}
