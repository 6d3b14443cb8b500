package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

type (
	layer     = testsvc.Layer
	layerView = testsvc.LayerView
)

// layers sends back what it gets, once inspect has seen that.
type layers struct{ inspect func(layerView) error }

func (l layers) Swap(_ context.Context, req layerView) (*layer, error) {
	return req.Forward(), l.inspect(req)
}

func (l layers) Trade(_ context.Context, in *rpc.Receiver[layerView], out *rpc.Sender[*layer]) error {
	for {
		req, err := in.Recv()
		if err != nil {
			return err
		}
		if err := errors.Join(l.inspect(req), out.Send(req.Forward())); err != nil {
			return err
		}
	}
}

func serveLayers(t *testing.T, inspect func(layerView) error, opts ...rpc.ServerOption) *rpctest.Server {
	srv := rpctest.NewServer(t, opts...)
	testsvc.RegisterLayersServer(srv, layers{inspect})
	return srv
}

func newLayer(slot uint32, keys, values, raw int) *layer {
	l := &layer{Slot: slot, Keys: make([]float32, keys), Values: make([]float64, values), Raw: pattern(uint64(slot), raw)}
	for i := range l.Keys {
		l.Keys[i] = float32(i) + 0.5
	}
	for i := range l.Values {
		l.Values[i] = -float64(i)
	}
	return l
}

// someLayers mix payloads that are empty, copied, referred to and cut into chunks.
func someLayers() []*layer {
	full := newLayer(6, 9000, 9000, 3)
	full.Mask, full.Grades, full.Inner = []bool{699: true}, []testsvc.Grade{2: testsvc.GradeHigh}, newLayer(7, 200, 200, 0)
	longHead := newLayer(8, 20000, 20000, 0)
	longHead.Inner = newLayer(9, 0, 0, 40*kib)
	return []*layer{
		{}, newLayer(1, 3, 2, 1), newLayer(2, 200, 0, 600), newLayer(3, 0, 70001, 0), newLayer(4, 5, 9000, 40001), newLayer(5, 100001, 40001, 300001), full, longHead,
	}
}

func payloadsOf(v layerView) (all [][]byte) {
	for i := range testsvc.TypeOfLayer.Fields {
		if f := &testsvc.TypeOfLayer.Fields[i]; f.Payload && len(serde.Table(v).PayloadOf(f)) > 0 {
			all = append(all, serde.Table(v).PayloadOf(f))
		}
	}
	return all
}

func wantLayer(t *testing.T, got layerView, want *layer) {
	t.Helper()
	forwarded := must(testsvc.VerifyLayer(must(serde.Marshal(got))))
	for _, v := range []layerView{got, forwarded} {
		if !bytes.Equal(must(serde.Marshal(v.Unpack())), must(serde.Marshal(want))) {
			t.Errorf("layer %d came back changed", want.Slot)
		}
	}
}

// An allotter is a Placer that knows what it has given out, and for which slot.
type allotter struct {
	mu    sync.Mutex
	out   map[*byte]uint32
	short bool
}

func (l *allotter) Place(p rpc.Payload) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	slot := layerView(p.Message).Slot()
	if slot == 666 {
		panic("no such slot")
	}
	b := make([]byte, p.Size+8)[8:]
	if l.short {
		b = b[:p.Size-1]
	}
	if l.out == nil {
		l.out = make(map[*byte]uint32)
	}
	l.out[&b[0]] = slot
	return b
}

func (l *allotter) Discard(b []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ok := l.out[&b[0]]; !ok {
		panic("memory was discarded twice, or after its delivery")
	}
	delete(l.out, &b[0])
	clear(b) // the race detector finds a late write
}

// claim takes the payloads of a message that was delivered.
func (l *allotter) claim(v layerView) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range payloadsOf(v) {
		if slot, ok := l.out[&p[0]]; !ok || slot != v.Slot() {
			return errors.New("a payload is not where the placer said")
		}
		delete(l.out, &p[0])
	}
	return nil
}

func (l *allotter) settled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.out) == 0
}

func allOnPages(v layerView) error {
	for _, p := range payloadsOf(v) {
		if !onPage(p) {
			return errors.New("a payload is not page-aligned")
		}
	}
	return nil
}

// exchangeLayers makes a call and a stream's exchange with each layer.
func exchangeLayers(t *testing.T, conn *rpc.Conn, inspect func(layerView) error, opts ...rpc.CallOption) {
	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	stub := testsvc.NewLayersClient(conn)
	trade := must(stub.Trade(ctx, opts...))
	for _, l := range someLayers() {
		check(t, trade.Send(l))
		for _, get := range []func() (layerView, error){trade.Recv, func() (layerView, error) { return stub.Swap(ctx, l, opts...) }} {
			reply := must(get())
			wantLayer(t, reply, l)
			check(t, inspect(reply))
		}
	}
}

func TestSeveralPayloadsLandOnPages(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		var lease rpc.Lease
		defer lease.Release()
		exchangeLayers(t, serveLayers(t, allOnPages).Dial(transport), allOnPages)
		exchangeLayers(t, serveLayers(t, allOnPages, rpc.BorrowRequests()).Dial(transport), allOnPages, rpc.Borrow(&lease))
	})
	members := rpctest.NewGroup(t, 2, func(_ int, srv *rpc.Server) { testsvc.RegisterLayersServer(srv, layers{allOnPages}) })
	stub := testsvc.NewLayersGroupClient(members.Dial("rc"))
	for _, l := range someLayers() {
		wantLayer(t, must(stub.Swap(bounded(t), l)).Reply(), l)
	}
}

func TestPayloadsLandWhereTheirReceiverSays(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	pass := rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		return next(ctx, req)
	})
	over(t, allTransports, func(t *testing.T, transport string) {
		var here, there allotter
		exchangeLayers(t, serveLayers(t, there.claim, rpc.PlaceRequests(&there)).Dial(transport), here.claim, rpc.Place(&here))
		sealed := serveLayers(t, there.claim, rpc.PlaceRequests(&there), rpc.TLS(serverTLS), rpc.BorrowRequests(), pass)
		exchangeLayers(t, sealed.Dial(transport, rpc.TLS(clientTLS)), here.claim, rpc.Place(&here))
		if !here.settled() || !there.settled() {
			t.Error("a payload was placed twice")
		}
	})
}

func TestIntoTakesABufferForEachPayload(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		conn, keys, values := serveLayers(t, allOnPages).Dial(transport), make([]float32, 100001), make([]float64, 70001)
		into := rpc.Into(serde.AsBytes(keys), serde.AsBytes(values))
		exchangeLayers(t, conn, func(v layerView) error {
			if v.Keys().Len() > 0 && &v.Keys().Slice()[0] != &keys[0] || v.Values().Len() > 0 && &v.Values().Slice()[0] != &values[0] || !onPage(v.Raw()) {
				return errors.New("a payload is not in its place")
			}
			return nil
		}, into)
		stub := testsvc.NewLayersClient(conn)
		_, err := stub.Swap(bounded(t), newLayer(1, 1, 70002, 0), into)
		wantCode(t, err, codes.ResourceExhausted, "too small for values")
		_, err = stub.Swap(bounded(t), nil, rpc.Into(nil, nil, nil, nil, nil, nil))
		wantCode(t, err, codes.InvalidArgument, "each of the 5 payloads")
	})
}

func TestPlacedMemoryComesBackIfItsMessageDoesNot(t *testing.T) {
	refuse := rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		if req.(layerView).Slot() == 403 {
			return nil, status.Error(codes.PermissionDenied, "not you")
		}
		return next(ctx, req)
	})
	over(t, allTransports, func(t *testing.T, transport string) {
		var here, there allotter
		stub := testsvc.NewLayersClient(serveLayers(t, there.claim, rpc.PlaceRequests(&there), refuse, quiet).Dial(transport))
		for _, n := range []int{10, 50000} {
			_, err := stub.Swap(bounded(t), newLayer(403, n, n, 0))
			wantCode(t, err, codes.PermissionDenied, "not you")
			_, err = stub.Swap(bounded(t), newLayer(666, n, n, 0))
			wantCode(t, err, codes.Internal, "rpc.Placer panicked")
			short := &allotter{short: true}
			_, err = stub.Swap(bounded(t), newLayer(1, n, n, 0), rpc.Place(short))
			wantCode(t, err, codes.ResourceExhausted, "rpc.Placer is too small")
			eventually(t, "the short buffers came back", short.settled)
		}
		// Each call gets further than the last, until one succeeds.
		req := newLayer(2, 200000, 100000, 0)
		for wait, err := 100*time.Microsecond, errors.ErrUnsupported; err != nil; wait += wait / 4 {
			ctx, cancel := context.WithTimeout(t.Context(), wait)
			var reply layerView
			reply, err = stub.Swap(ctx, req, rpc.Place(&here))
			cancel()
			check(t, here.claim(reply))
		}
		ctx, cancel := context.WithCancel(bounded(t))
		trade := must(stub.Trade(ctx, rpc.Place(&here)))
		check(t, errors.Join(trade.Send(req), trade.Send(req)))
		check(t, here.claim(must(trade.Recv())))
		cancel()
		eventually(t, "all memory came back", func() bool { return here.settled() && there.settled() })
	})
}
