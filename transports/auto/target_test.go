package auto

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
)

func TestParseTarget(t *testing.T) {
	base := Config{Options: transports.Options{Device: "soft", Controller: "timely", Params: cc.Params{"beta": "0.5"}}}
	got, err := ParseTarget(" UD://[::1]:7000/?device=mlx5_0&cc.alpha=0.25&recovery=irn&port=2&gid=0&tclass=0x68&sl=3", base)
	want := Target{Transport: "ud", Address: "[::1]:7000", Config: Config{Options: transports.Options{
		Device: "mlx5_0", Port: 2, GID: new(0), TrafficClass: 104, ServiceLevel: 3,
		Controller: "timely", Params: cc.Params{"alpha": "0.25", "beta": "0.5"}, Recovery: "irn",
	}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	if len(base.Params) != 1 {
		t.Errorf("the caller's parameters became %v", base.Params)
	}
}

func TestBadTargetsNameTheirCause(t *testing.T) {
	for target, want := range map[string]string{
		"":                           "must be host:port",
		"host":                       "must be host:port",
		"host:":                      "must be host:port",
		"::1:7000":                   "must be host:port",
		"http://h:1":                 `"http"`,
		"dns:///h:1":                 "leave gRPC's dns:/// out",
		"unix:///run/a.sock":         "a port on localhost",
		"h:1?colour=red":             `unknown option "colour"`,
		"h:1?cc":                     "cc has no value",
		"h:1?cc=none&cc=swift":       "given 2 times",
		"h:1?cc=%zz":                 "escape",
		"h:1?cc=cubic":               `"cubic"`,
		"h:1?recovery=sack":          `"sack"`,
		"h:1?cc.beta=0.5":            "need its name",
		"h:1?cc=timely&cc.gamma=1":   `no parameter "gamma"`,
		"h:1?cc=timely&cc.beta=huge": "beta must be",
		"h:1?port=0":                 "from 1 to 255",
		"h:1?gid=-1":                 "from 0 to 255",
		"h:1?tclass=256":             "from 0 to 255",
		"h:1?sl=16":                  "from 0 to 15",
	} {
		if _, err := ParseTarget(target, Config{}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), target) {
			t.Errorf("%q gave %v, want the target and %q", target, err, want)
		}
	}
}

func TestBadOptionsNameTheirCause(t *testing.T) {
	for want, cfg := range map[string]Config{
		"largest message": {Limits: transports.Limits{MaxMessage: -1}},
		"service level":   {Options: transports.Options{ServiceLevel: 16}},
		"negative":        {Options: transports.Options{GID: new(-1)}},
	} {
		if err := cfg.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", cfg, err, want)
		}
	}
}

func TestWays(t *testing.T) {
	hardware, soft, tcp := way{"rc", transports.AnyHardware}, way{"rc", "soft"}, way{"tcp", ""}
	for target, want := range map[string][]way{
		"h:1":              {{"shm", ""}, hardware, tcp},
		"h:1?tclass=8":     {{"shm", ""}, hardware, tcp},
		"h:1?cc=timely":    {hardware, soft},
		"h:1?recovery=irn": {hardware, soft},
		"rc://h:1":         {hardware, soft},
		"h:1?gid=1":        {hardware},
		"h:1?device=soft":  {soft},
		"tcp://h:1":        {tcp},
		"shm://h:1":        {{"shm", ""}},
		"ud://h:1":         {{"ud", transports.AnyHardware}, {"ud", "soft"}},
	} {
		if parsed, err := ParseTarget(target, Config{}); err != nil || !slices.Equal(parsed.ways(), want) {
			t.Errorf("%s allows %v, want %v: %v", target, parsed.ways(), want, err)
		}
	}
}

func TestDeadPathsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, w := pathMemory{entries: map[pathKey]deadPath{}}, way{"rc", "soft"}
		m.remember("a:1", w, transports.ErrDeadPath)
		if m.recall("a:1", w) == nil || m.recall("b:1", w) != nil || m.recall("a:1", way{"ud", "soft"}) != nil {
			t.Error("a dead path is not remembered by its address and way")
		}
		time.Sleep(rememberFor + time.Second)
		m.remember("b:1", w, transports.ErrDeadPath)
		if m.recall("a:1", w) != nil || len(m.entries) != 1 {
			t.Errorf("after %v, the memory is %v", rememberFor, m.entries)
		}
	})
}
