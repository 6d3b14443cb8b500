package nictest

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/regiontest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/devicetest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
)

// Every open device registers every arena, so none of these tests is parallel.

type nics struct {
	near, far *devicetest.NIC
	*regiontest.Pair
}

func connectNICs(t *testing.T, devices string, prepare func(*verbstest.FakeDevice) error) (n nics) {
	n.near, n.far = devicetest.NewNICs(t, verbstest.FakeConfig{}, verbstest.FakeConfig{})
	n.near.Prepare, n.far.Prepare = prepare, prepare
	address, connect := regiontest.Serve(t, regiontest.Loopback, rpc.Device(devices), rpc.Transports(n.far.Devices.Transports()...))
	n.Pair = connect("rc://"+address[0]+"?device="+devices, rpc.Transports(n.near.Devices.Transports()...))
	return n
}

func TestRegionsOnANIC(t *testing.T) {
	n := connectNICs(t, "verbs", nil)
	n.Run(t, 1, 16)
	if near, far := n.near.Counters(), n.far.Counters(); min(near.Reads, near.Writes, far.Reads, far.Writes) == 0 {
		t.Errorf("an end served no READ or no WRITE: %+v, %+v", near, far)
	}
}

func TestRegionsByMessagesOnANIC(t *testing.T) {
	n := connectNICs(t, "verbs", nil)
	n.Client.Memory = make([]byte, regiontest.Size) // outside any arena
	n.Run(t, 2, 8)
	if near, far := n.near.Counters(), n.far.Counters(); far.Reads+far.Writes > 0 {
		t.Errorf("the client used READ or WRITE: %+v, %+v", near, far)
	}
}

// The NIC gives the new region the key of the old one.
func TestALateWriteMissesTheNextRegion(t *testing.T) {
	n := connectNICs(t, "verbs", nil)
	ctx, there, block := regiontest.Context(t), n.Server.Memory[:64<<10], n.Client.Memory[:64<<10]
	regiontest.Fill(block, 1)
	old := n.Server.Share(t, there, rpc.Writable)
	n.near.Device().DelayWrites(true)
	written := make(chan error, 1)
	go func() { written <- n.Client.Write(ctx, old.Handle(), rpc.Range{Data: block}) }()
	testutil.Eventually(t, "the WRITE to be on its way", func() bool { return n.near.Counters().Delayed > 0 })
	old.Revoke()
	clear(there) // a machine that stalled for a second has had the write go by messages, and succeed
	next := n.Server.Share(t, there, rpc.Readable|rpc.Writable)
	if err := n.Client.Read(ctx, next.Handle(), rpc.Range{Data: n.Client.Memory[mib:][:1]}); err != nil {
		t.Fatal(err)
	}
	n.near.Device().DelayWrites(false)
	if err := <-written; err != nil && status.Code(err) != codes.NotFound || bytes.Count(there, []byte{0}) != len(there) {
		t.Errorf("the write changed the next region, or ended with %v", err)
	}
	if err := n.Client.Write(ctx, next.Handle(), rpc.Range{Data: block}); err != nil || !bytes.Equal(there, block) {
		t.Errorf("a write to the next region left wrong bytes, or ended with %v", err)
	}
}

// copied returns how many bytes the processor copied for move, which uses both arenas.
func (n nics) copied(move func()) int {
	claim := func() int {
		n.near.Device().Claim(n.Client.Memory)
		n.far.Device().Claim(n.Server.Memory)
		return n.near.Counters().Copied + n.far.Counters().Copied
	}
	move() // the first opens what the rest use
	before := claim()
	move()
	return claim() - before
}

func TestARegionsBlockIsNotCopied(t *testing.T) {
	n := connectNICs(t, "verbs", nil)
	region := n.Server.Share(t, n.Server.Memory, rpc.Readable|rpc.Writable)
	copied := n.copied(func() {
		block := rpc.Range{Offset: 5, Data: n.Client.Memory[7:][:2*mib]}
		if err := errors.Join(n.Client.Read(t.Context(), region.Handle(), block), n.Client.Write(t.Context(), region.Handle(), block)); err != nil {
			t.Fatal(err)
		}
	})
	if copied != 0 {
		t.Errorf("%d bytes were copied", copied)
	}
}

// A layerStore keeps each payload in a half of its memory, and sends it back from there.
type layerStore struct {
	testsvc.UnimplementedLayersServer
	memory []byte
}

func (s layerStore) Place(p rpc.Payload) []byte {
	if p.Field == "raw" {
		return s.memory[len(s.memory)/2:]
	}
	return s.memory[:len(s.memory)/2]
}

func (layerStore) Discard([]byte) {}

func (layerStore) Swap(ctx context.Context, req testsvc.LayerView) (*testsvc.Layer, error) {
	rpc.AfterReply(ctx, func() {})
	return req.Forward(), nil
}

func serveLayers(t *testing.T) (n nics, stub *testsvc.LayersClient, req *testsvc.Layer) {
	n.near, n.far = devicetest.NewNICs(t, verbstest.FakeConfig{}, verbstest.FakeConfig{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	keys := make([]float32, 4*mib/4)
	here, there := serde.AsBytes(keys), make([]byte, 2*mib)
	store := layerStore{memory: there}
	server := rpc.NewServer(rpc.PlaceRequests(store), rpc.Transports(n.far.Devices.Transports()...))
	testsvc.RegisterLayersServer(server, store)
	go server.Serve(listener) //nolint:errcheck // Dial shows a failure
	conn := dialMany(t, 1, "rc://"+listener.Addr().String()+"?device=verbs", rpc.Transports(n.near.Devices.Transports()...))[0]
	for _, memory := range [][]byte{here, there} {
		arena, err := rpc.RegisterArena(memory)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = arena.Close() })
	}
	t.Cleanup(func() { _, _ = conn.Close(), server.Close() })
	n.Pair = &regiontest.Pair{Conn: conn, Client: regiontest.End{Memory: here}, Server: regiontest.End{Memory: there}}
	regiontest.Fill(here[:2*mib], 1)
	return n, testsvc.NewLayersClient(conn), &testsvc.Layer{Keys: keys[:200_001], Raw: here[mib:][:900_001]}
}

func TestPayloadsBetweenArenasAreNotCopied(t *testing.T) {
	n, stub, req := serveLayers(t)
	own := n.Client.Memory
	copied := n.copied(func() {
		reply, err := stub.Swap(t.Context(), req, rpc.Into(own[2*mib:][:mib], nil, nil, nil, own[3*mib:]))
		if err != nil || !bytes.Equal(reply.Raw(), req.Raw) || !bytes.Equal(own[2*mib:][:800_004], serde.AsBytes(req.Keys)) {
			t.Fatalf("the payloads came back changed: %v", err)
		}
	})
	if copied > 2<<10 { // that is headers and credits
		t.Errorf("%d bytes were copied", copied)
	}
}

// The fake also objects if memory changes while it is being sent.
func TestANICLetsGoOfAnArenaBeforeItsCallReturns(t *testing.T) {
	n, stub, req := serveLayers(t)
	own := n.Client.Memory
	for wait, err := 100*time.Microsecond, errors.ErrUnsupported; err != nil; wait += wait / 8 {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		_, err = stub.Swap(ctx, req, rpc.Into(own[2*mib:][:mib], nil, nil, nil, own[3*mib:]))
		cancel()
		clear(own)
		if _, err := stub.Swap(t.Context(), &testsvc.Layer{Inner: &testsvc.Layer{Raw: make([]byte, 64<<10)}}); err != nil { // its chunks follow the other's
			t.Fatal(err)
		}
		if bytes.Count(own, []byte{0}) != len(own) {
			t.Fatalf("the arena was written to after a deadline of %v", wait)
		}
		regiontest.Fill(own[:2*mib], 1)
	}
}

func TestAnArenaBeyondTheMemlockLimitIsRefused(t *testing.T) {
	config := verbstest.FakeConfig{Memlock: 16 * mib}
	near, far := devicetest.NewNICs(t, config, config)
	address, connect := regiontest.Serve(t, regiontest.Loopback, rpc.Transports(far.Devices.Transports()...))
	p := connect("rc://"+address[0]+"?device=verbs", rpc.Transports(near.Devices.Transports()...))
	if _, err := rpc.RegisterArena(make([]byte, 16*mib)); !errors.Is(err, syscall.ENOMEM) || !strings.Contains(err.Error(), "ulimit -l") {
		t.Errorf("got %v", err)
	}
	p.Move(t, 1, p.Client, p.Server)
}

func TestRegionsWorkWhicheverStepOfTheirSetUpFails(t *testing.T) {
	for _, op := range []verbstest.Op{verbstest.OpNewQP, verbstest.OpConnect, verbstest.OpNewDomain, verbstest.OpExpose} {
		n := connectNICs(t, "verbs", nil)
		n.near.Device().Fail(op, 1)
		n.far.Device().Fail(op, 1)
		region, got := n.Server.Share(t, n.Server.Memory, rpc.Readable), n.Client.Memory[:300<<10]
		regiontest.Fill(n.Server.Memory[:len(got)], 1)
		if err := n.Client.Read(t.Context(), region.Handle(), rpc.Range{Data: got}); err != nil || !bytes.Equal(got, n.Server.Memory[:len(got)]) {
			t.Errorf("after %s failed, a read got wrong bytes, or %v", op, err)
		}
	}
}

// twoNICs returns a connection and the devices of its two rails, the server's first.
func twoNICs(t *testing.T, nodes [2]int) (n nics, rails [2][2]*verbstest.FakeDevice) {
	var mu sync.Mutex
	opened := 0
	n = connectNICs(t, "a,b", func(d *verbstest.FakeDevice) error {
		mu.Lock()
		defer mu.Unlock()
		rails[opened/2][opened%2] = d
		d.SetNode(nodes[opened/2])
		opened++
		return nil
	})
	return n, rails
}

func TestTwoNICsShareTransfersAndEitherMayFail(t *testing.T) {
	for lost, name := range []string{"First", "Second"} {
		t.Run(name, func(t *testing.T) {
			n, rails := twoNICs(t, [2]int{arenas.NoNode, arenas.NoNode})
			n.Move(t, 1, n.Client, n.Server)
			if a, b := rails[0][0].Counters(), rails[1][0].Counters(); min(a.Reads, b.Reads, a.Writes, b.Writes) < 100 {
				t.Errorf("the devices did not share the work: %+v, %+v", a, b)
			}
			before := rails[lost][0].Counters().Reads
			go func() {
				for rails[lost][0].Counters().Reads < before+3 && t.Context().Err() == nil {
					time.Sleep(50 * time.Microsecond)
				}
				rails[lost][0].SetDark(true)
			}()
			n.Move(t, 2, n.Client, n.Server)
			n.Echo(t, 2*mib)
			n.Move(t, 3, n.Server, n.Client)
			testutil.Eventually(t, "the device is given up", func() bool {
				n.Echo(t, 0) // an idle connection does not look
				return n.Conn.Stats().Devices == 1
			})
		})
	}
}

func TestDevicesNearTheMemoryArePreferred(t *testing.T) {
	probe, err := arenas.Register(make([]byte, 1))
	if err != nil {
		t.Fatal(err)
	}
	if err := probe.Close(); err != nil || probe.Node == arenas.NoNode {
		t.Skip("the system does not say where memory lies", err)
	}
	n, rails := twoNICs(t, [2]int{1000, probe.Node})
	for _, memory := range [][]byte{n.Client.Memory, n.Server.Memory} {
		if a, _ := arenas.Find(memory); a.Node != probe.Node {
			t.Skip("the arenas lie on several nodes")
		}
	}
	n.Move(t, 1, n.Client, n.Server)
	if far, near := rails[0][0].Counters(), rails[1][0].Counters(); far.Reads+far.Writes > 0 || near.Reads == 0 {
		t.Errorf("the far device served %+v, and the near one %+v", far, near)
	}
}
