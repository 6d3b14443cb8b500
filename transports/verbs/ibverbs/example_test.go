package ibverbs_test

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// What this prints depends on the machine.
func ExampleChoose() {
	port, err := ibverbs.Choose(ibverbs.Selector{GID: ibverbs.AnyGID})
	if err != nil {
		fmt.Println(err) // it says what is missing, and the fix
		return
	}
	device, err := ibverbs.Open(port)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer device.Close()
	fmt.Println(port, "has an MTU of", device.Info().MTU)
}
