package verbstest

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// Run checks that devices keep the contract of package verbs. For each of its
// subtests it calls open for two new devices that can reach each other over a
// path without loss, and closes them afterwards. It registers under 7 MiB at a
// time, and no subtest fails because the machine stalls for a few seconds.
func Run(t *testing.T, open func(t *testing.T) (a, b verbs.Device)) {
	for _, test := range []struct {
		name string
		run  func(*rig)
	}{
		{"Device/Info", testInfo},
		{"Device/Limits", testLimits},
		{"Device/RegisterFromAnyGoroutine", testRegisterFromAnyGoroutine},
		{"Device/Notification", testNotification},
		{"Device/ArmKeepsCompletions", testArmKeepsCompletions},
		{"Device/SleepingLoop", testSleepingLoop},
		{"Device/IdleDeadline", testIdleDeadline},
		{"Device/CloseWithPendingWork", testCloseWithPendingWork},

		{"RC/Sizes", testSizes},
		{"RC/Head", testHead},
		{"RC/OrderBothWays", testOrderBothWays},
		{"RC/SmallMTU", testSmallMTU},
		{"RC/Large", testLarge},
		{"RC/Gather", testGather},
		{"RC/Inline", testInline},
		{"RC/SelectiveSignalling", testSelectiveSignalling},
		{"RC/PSNWrap", testPSNWrap},
		{"RC/SharedCQ", testSharedCQ},
		{"RC/SharedReceives", testSharedReceives},
		{"RC/Detach", testDetach},
		{"RC/ReadAndWrite", testReadAndWrite},
		{"RC/RefusedAccess", testRefusedAccess},

		{"RC/SendQueueFull", testSendQueueFull},
		{"RC/RecvQueueFull", testRecvQueueFull},
		{"RC/BadSend", testBadSend},
		{"RC/WrongKey", testWrongKey},
		{"RC/TooLong", testTooLong},
		{"RC/RNRWithoutRetries", testRNRWithoutRetries},
		{"RC/RNRRetriesRunOut", testRNRRetriesRunOut},
		{"RC/RNRForever", testRNRForever},
		{"RC/LateConnect", testLateConnect},
		{"RC/VanishedPeer", testVanishedPeer},
		{"RC/Abort", testAbort},
		{"RC/AbortBeforeConnect", testAbortBeforeConnect},

		{"UD/Sizes", testDatagramSizes},
		{"UD/Prefix", testDatagramPrefix},
		{"UD/GatherAndInline", testDatagramGatherAndInline},
		{"UD/ManyPeers", testDatagramPeers},
		{"UD/NoReceive", testDatagramWithoutReceive},
		{"UD/Oversize", testDatagramOversize},
		{"UD/ShortReceive", testDatagramShortReceive},
		{"UD/Abort", testDatagramAbort},
	} {
		t.Run(test.name, func(t *testing.T) {
			a, b := open(t)
			test.run(newRig(t, a, b))
		})
	}
}
