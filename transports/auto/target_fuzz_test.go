package auto

import (
	"net"
	"strconv"
	"testing"
)

// FuzzTarget checks that a target which is accepted has addresses that can be dialled, and means the
// same with spaces around it. Its options include the parameters of every controller.
func FuzzTarget(f *testing.F) {
	for _, target := range []string{
		"localhost:7000", "TCP://[fe80::1%eth0]:7000/", "ud://a:1?device=soft&recovery=irn&tclass=0x68&sl=3",
		"rc://a:1?device=x,y&also=[::1]&port=1&gid=3", "rc://a:1?cc=dcqcn&cc.g=0.5&cc.reserve=on", "rc://a:1?cc=timely&cc.t_low=50us",
		"rc://a:1?cc=swift&cc.max_window=4pkt", "rc://a:1?cc=hpcc&cc.eta=0.9", "a:1,b:2",
	} {
		f.Add(target)
	}
	f.Fuzz(func(t *testing.T, text string) {
		target, err := ParseTarget(text, Config{})
		spaced, spacedErr := ParseTarget(" "+text+"\n", Config{})
		if (err == nil) != (spacedErr == nil) || spaced.Address != target.Address {
			t.Fatalf("it is %q, %v, and with spaces %q, %v", target.Address, err, spaced.Address, spacedErr)
		}
		if err != nil {
			return
		}
		for _, address := range append(target.Also, target.Address) {
			_, port, err := net.SplitHostPort(address)
			if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
				t.Errorf("it has the address %q", address)
			}
		}
		if err := target.Check(); err != nil {
			t.Error(err)
		}
	})
}
