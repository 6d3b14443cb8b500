package auto_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

func TestAddressesOfTargets(t *testing.T) {
	for target, want := range map[string]string{
		"host:7000":                        "host:7000",
		":7000":                            ":7000",
		"AUTO://my_host.example.:7000/?":   "my_host.example.:7000",
		"rc://b%C3%BCcher:7000":            "bücher:7000",
		"rc://[fe80::1%25eth0]:7000":       "[fe80::1%eth0]:7000",
		"rc://[fe80::1%eth0]:7000":         "[fe80::1%eth0]:7000",
		"[fe80::1%25eth0.5]:7000/":         "[fe80::1%eth0.5]:7000",
		"[fe80::1%25Ethernet%202]:7000":    "[fe80::1%Ethernet 2]:7000",
		"[fe80::1%25]:7000":                "[fe80::1%25]:7000",
		"[fe80::1%2525]:7000":              "[fe80::1%25]:7000",
		"[fe80::1%2]:7000?device=mlx5%5F0": "[fe80::1%2]:7000",
		"[::1]:7000?device=a://b,c":        "[::1]:7000",
	} {
		if got, err := auto.ParseTarget(target, auto.Config{}); err != nil || got.Address != want {
			t.Errorf("%s has the address %q, %v; want %q", target, got.Address, err, want)
		}
	}
}

func TestSpellingsOfOneTarget(t *testing.T) {
	want := parse(t, "ud://h:1?device=soft&cc=dcqcn&cc.line_rate=1GB/s&recovery=irn&tclass=10", auto.Config{})
	for _, target := range []string{
		"UD://h:1/?device=Soft&cc=DCQCN&cc.line_rate=1GB%2Fs&recovery=IRN&tclass=010\n",
		"ud://h:1?%64evice=soft&cc=dcqcn&cc%2Eline_rate=1GB/s&recovery=irn&tclass=0xA&cc=dcqcn&",
	} {
		if got := parse(t, target, auto.Config{}); !reflect.DeepEqual(got, want) {
			t.Errorf("%q is %+v, want %+v", target, got, want)
		}
	}
}

func TestListsOfAddresses(t *testing.T) {
	for target, want := range map[string]string{
		"RC://[fe80::1%25lo]:1, [::1]:2,h:3/?cc=swift&cc.ai=1%20KB": "",
		"a:1,b:1?device=x,y": "",
		"rc://a:1,rc://b:1":  "written once",
		"a:1,":               "host:port",
		"a:1,b:http":         "invalid port",
		"a:1,b:65536":        "up to 65535",
		"a:1,me:word@b:1":    "no user",
		"a:1,b:1/store":      "no path",
		"a:1,b:1?cc=none#x":  "no fragment",
		"rc:///a:1":          "host:port",
		"dns:///a:1":         `"dns"`,
	} {
		client, err := rpc.NewClient(target) // it connects at the first call
		if err == nil {
			_ = client.Close()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", target, err, want)
		}
	}
}
