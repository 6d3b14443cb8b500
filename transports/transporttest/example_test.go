package transporttest_test

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/tcp"
	"github.com/verbatim-rpc/verbatim/transports/transporttest"
)

// The suite needs a test to run in, so this example is only compiled.
func ExampleRun() {
	testLink := func(t *testing.T) {
		transporttest.Run(t, transporttest.Config{Transport: tcp.Transport{}, Sealed: true})
	}
	_ = testLink
}
