package ud

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/internal/test/protocoltest"
)

func TestHeavyLoss(t *testing.T)      { protocoltest.HeavyLoss(t, protocol{}) }
func TestCombinations(t *testing.T)   { protocoltest.Combinations(t, protocol{}) }
func TestPaths(t *testing.T)          { protocoltest.Paths(t, protocol{}) }
func TestSignals(t *testing.T)        { protocoltest.Signals(t, protocol{}) }
func TestReplay(t *testing.T)         { protocoltest.Replay(t, protocol{}) }
func TestDryPool(t *testing.T)        { protocoltest.DryPool(t, protocol{}) }
func TestLongNarrowPath(t *testing.T) { protocoltest.LongNarrowPath(t, protocol{}) }
