package verbs_test

import (
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// One message crosses an RC connection. The devices are fakes, which need no clock.
func Example() {
	fabric := verbstest.NewFabric(1)
	a, b := fabric.NewDevice(verbstest.FakeConfig{}), fabric.NewDevice(verbstest.FakeConfig{})
	defer a.Close()
	defer b.Close()
	limits := verbs.Limits{SendDepth: 1, RecvDepth: 1}
	arrivals := must(b.NewCQ(2))
	from := must(a.NewQP(verbs.QPConfig{Type: verbs.RC, CQ: must(a.NewCQ(2)), Limits: limits}))
	to := must(b.NewQP(verbs.QPConfig{Type: verbs.RC, CQ: arrivals, Limits: limits}))
	must(0, from.Connect(verbs.Connection{Remote: b.Info().Address, RemoteQP: to.Num(), MTU: 1024}))
	must(0, to.Connect(verbs.Connection{Remote: a.Info().Address, RemoteQP: from.Num(), MTU: 1024}))

	message, room := []byte("hello"), make([]byte, 64)
	must(to.PostRecv([]verbs.Recv{{Into: verbs.SGE{Data: room, Key: must(b.Register(room)).Key()}}}))
	gather := []verbs.SGE{{Data: message, Key: must(a.Register(message)).Key()}}
	must(from.PostSend([]verbs.Send{{Gather: gather, Signaled: true}}))

	var done [1]verbs.Completion
	for now := cc.Time(0); must(arrivals.Poll(done[:])) == 0; now = now.Add(time.Microsecond) {
		a.Flush(now)
		b.Receive(now)
	}
	fmt.Println(done[0].Status, string(room[:done[0].Length]))
	// Output: success hello
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
