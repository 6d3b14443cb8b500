package verbstest_test

import (
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
)

func ExampleFakeDevice_Fail() {
	device := verbstest.NewFabric(1).NewDevice(verbstest.FakeConfig{})
	defer device.Close()
	device.Fail(verbstest.OpNewCQ, 2)
	for range 2 {
		_, err := device.NewCQ(16)
		fmt.Println("injected:", errors.Is(err, verbstest.ErrInjected))
	}
	fmt.Println("left open:", device.Objects().CQs)
	// Output:
	// injected: false
	// injected: true
	// left open: 1
}
