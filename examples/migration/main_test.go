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
	// Only Linux has shm.
	const want = `^before: 1048576 bytes via \[grpc\]
  a stock probe sees SERVING
after: 1048576 bytes via \[(shm|tcp)\]
  a stock probe sees SERVING
$`
	if !regexp.MustCompile(want).MatchString(out.String()) {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}
