package rpc_test

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/regiontest"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A cable is a soft device's wire, which is cut once it has carried so many bytes.
type cable struct {
	softroce.Wire
	carried, cutAt *atomic.Int64
}

func (c cable) carries(size int) bool {
	at := c.cutAt.Load()
	return c.carried.Add(int64(size)) < at || at == 0
}

func (c cable) Send(now cc.Time, b *softroce.Batch) error {
	if !c.carries(b.Size) {
		return nil
	}
	return c.Wire.Send(now, b)
}

func (c cable) Receive(now cc.Time) (softroce.Datagrams, bool) {
	got, ok := c.Wire.Receive(now)
	return got, ok && c.carries(len(got.Data))
}

// A twoCabled server has a soft device at each of two loopback addresses.
type twoCabled struct {
	*regiontest.Pair
	carried, cutAt [2]atomic.Int64
}

func dialTwoCables(t *testing.T, sealed bool) *twoCabled {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a second loopback address by default")
	}
	s := new(twoCabled)
	devices := &auto.Devices{Wire: func(w softroce.Wire) softroce.Wire {
		i := w.Addr().Addr().As4()[3] - 1
		return cable{w, &s.carried[i], &s.cutAt[i]}
	}}
	serverOpts, dialOpts := []rpc.ServerOption{rpc.Transports(devices.Transports()...)}, []rpc.DialOption{rpc.Device("soft")}
	if sealed {
		clientTLS, serverTLS := certs.New().Mutual()
		serverOpts, dialOpts = append(serverOpts, rpc.TLS(serverTLS)), append(dialOpts, rpc.TLS(clientTLS))
	}
	addresses, connect := regiontest.Serve(t, []string{"127.0.0.1:0", "127.0.0.2:0"}, serverOpts...)
	s.Pair = connect(fmt.Sprintf("%v?also=%v", addresses[0], addresses[1]), dialOpts...)
	return s
}

func TestTwoDevicesShareTransfers(t *testing.T) {
	s := dialTwoCables(t, false)
	if info, devices := s.Conn.Info(), s.Conn.Stats().Devices; info.Device != "soft,soft" || devices != 2 {
		t.Errorf("the connection is %v, with %d devices", info, devices)
	}
	for name, transfer := range map[string]func(){"regions": func() { s.Move(t, 1, s.Client, s.Server) }, "calls": func() { s.Echo(t, 8*mib) }} {
		s.carried[0].Store(0)
		s.carried[1].Store(0)
		transfer()
		if a, b := s.carried[0].Load(), s.carried[1].Load(); min(a, b) < (a+b)/4 {
			t.Errorf("of %s, the devices carried %d and %d bytes", name, a, b)
		}
	}
	s.Run(t, 4, 4)
}

func TestAConnectionOutlivesEitherDevice(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	for i := range 6 {
		lost, kind := i%2, []string{"regions", "calls", "sealed"}[i/2]
		cases.Go(func() {
			t.Run(fmt.Sprint(kind, lost), func(t *testing.T) {
				s := dialTwoCables(t, kind == "sealed")
				s.cutAt[lost].Store(s.carried[lost].Load() + mib + int64(i)*100*kib)
				if kind != "regions" {
					s.Echo(t, 12*mib)
				}
				s.Move(t, 1, s.Client, s.Server)
				eventually(t, "the device is given up", func() bool {
					s.Echo(t, 100)
					return s.Conn.Stats().Devices == 1
				})
			})
		})
	}
	cases.Wait()
}

func TestEveryDeviceMustLeadToTheSameServer(t *testing.T) {
	one, _ := regiontest.Serve(t, regiontest.Loopback)
	other, _ := regiontest.Serve(t, regiontest.Loopback, rpc.Transports(new(auto.Devices).Transports()...))
	closed := newSite(t) // it hangs up
	for _, c := range []struct {
		target string
		code   codes.Code
		text   string
	}{
		{fmt.Sprintf("%v?device=soft&also=%v", one[0], other[0]), codes.Unavailable, "must lead to the same process"},
		{fmt.Sprintf("%v?device=soft&also=%v", one[0], closed.Addr()), codes.Unavailable, "device 2 of 2"},
		{"tcp://a:1?also=b", codes.InvalidArgument, "choose rc"},
		{"a:1?also=b,,c", codes.InvalidArgument, "further addresses"},
		{"a:1?also=b,c&device=x,y", codes.InvalidArgument, "2 devices and 3 addresses"},
		{"a:1?device=x,", codes.InvalidArgument, "empty name"},
		{"a:1?device=a,b,c,d,e,f,g,h,i", codes.InvalidArgument, "at most 8"},
	} {
		_, err := rpc.Dial(bounded(t), c.target)
		wantCode(t, err, c.code, c.text)
	}
}
