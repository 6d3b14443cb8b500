package bench

import "testing"

func TestRespell(t *testing.T) {
	for typed, want := range map[Config]Config{
		{Transport: "net/rpc"}: {Transport: "netrpc"},
		{Transport: "UD", Controller: "DCQCN", Recovery: "IRN", Mode: "fan-out"}: {Transport: "ud", Controller: "dcqcn", Recovery: "irn", Mode: "fanout"},
		{Transport: "rc", Target: "TCP://h:1"}:                                   {Transport: "tcp", Target: "TCP://h:1"},
	} {
		got := typed
		got.Respell()
		if got != want {
			t.Errorf("%+v became %+v, want %+v", typed, got, want)
		}
	}
}
