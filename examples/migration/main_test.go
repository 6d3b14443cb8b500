package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestTheServiceMovesAndProbesStillWork(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	// A machine too busy to answer the probe of rc in time falls back.
	const want = `^before: 1048576 bytes via \[grpc\]
  a stock probe sees SERVING
after: 1048576 bytes via \[(rc|tcp)\]
  a stock probe sees SERVING
$`
	if !regexp.MustCompile(want).MatchString(out.String()) {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}
