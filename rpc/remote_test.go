package rpc_test

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/regiontest"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/netem"
)

func pairOver(t *testing.T, transport string) func() *regiontest.Pair {
	address, connect := regiontest.Serve(t, regiontest.Loopback, rpc.Device("soft"))
	return func() *regiontest.Pair { return connect(transport + "://" + address[0]) }
}

func TestRegions(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) { pairOver(t, transport)().Run(t, 1, 8) })
}

func TestRegionsUnderTLS(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	address, connect := regiontest.Serve(t, regiontest.Loopback, rpc.TLS(serverTLS), rpc.Device("soft"))
	over(t, testutil.Transports("shm", "rc"), func(t *testing.T, transport string) {
		connect(transport+"://"+address[0], rpc.TLS(clientTLS)).Run(t, 2, 4)
	})
}

func TestRegionsUnderLoss(t *testing.T) {
	t.Parallel()
	over(t, []string{"rc?recovery=gbn", "rc?recovery=irn", "rc?recovery=dcp", "rc?recovery=rack", "ud?recovery=irn"}, func(t *testing.T, way string) {
		faults := netem.Faults{Seed: 3, Loss: 0.004, Duplicate: 0.004, Reorder: 0.004, Trim: 0.002}
		devices := &auto.Devices{Wire: netem.New(faults).Wrap}
		address, connect := regiontest.Serve(t, regiontest.Loopback, rpc.Device("soft"), rpc.Transports(devices.Transports()...))
		connect(way[:2]+"://"+address[0]+way[2:]).Run(t, 3, 4)
	})
}

func TestAHandleWorksOnlyOnItsConnection(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		connect := pairOver(t, transport)
		one, other := connect(), connect()
		region := one.Server.Share(t, one.Server.Memory, rpc.Readable)
		other.Server.Share(t, other.Server.Memory, rpc.Readable)
		check(t, one.Client.Read(bounded(t), region.Handle(), rpc.Range{Data: one.Client.Memory}))
		wantCode(t, other.Client.Read(bounded(t), region.Handle(), rpc.Range{Data: other.Client.Memory}), codes.NotFound, "on this connection")

		check(t, one.Conn.Close())
		await(t, region.Done())
		wantCode(t, one.Client.Read(bounded(t), region.Handle(), rpc.Range{Data: one.Client.Memory}), codes.Canceled, "closed")
		_, err := one.Server.Expose(one.Server.Memory, rpc.Readable)
		wantCode(t, err, codes.Unavailable, "closed")
	})
}

func TestManyOperationsAtOnce(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		p := pairOver(t, transport)()
		region, ctx := p.Server.Share(t, p.Server.Memory, rpc.Readable|rpc.Writable), bounded(t)
		concurrently(150, func(i int) {
			r := rpc.Range{Offset: int64(i) * 20 * kib, Data: p.Client.Memory[i*20*kib:][:20*kib]}
			r.Data[99] = byte(i)
			err := p.Client.Write(ctx, region.Handle(), r)
			clear(r.Data)
			if err2 := p.Client.Read(ctx, region.Handle(), r); err != nil || err2 != nil || r.Data[99] != byte(i) {
				t.Errorf("block %d came back as %d: %v, %v", i, r.Data[99], err, err2)
			}
		})
	})
}

func TestArenas(t *testing.T) {
	p, memory := pairOver(t, "tcp")(), make([]byte, mib)
	arena := must(rpc.RegisterArena(memory[kib:]))
	for _, bad := range [][]byte{nil, memory, memory[2*kib:][:1]} {
		if _, err := rpc.RegisterArena(bad); err == nil {
			t.Errorf("an arena of %d bytes that is empty or overlaps was registered", len(bad))
		}
	}
	if _, err := rpc.NewArena(-1); err == nil {
		t.Error("an arena of -1 bytes was made")
	}
	region := must(p.Server.Expose(arena.Bytes()[:kib], rpc.Writable))
	check(t, arena.Close())
	await(t, region.Done())
	wantCode(t, p.Client.Write(bounded(t), region.Handle(), rpc.Range{Data: []byte{1}}), codes.NotFound, "revoked")
	check(t, arena.Close())
	check(t, must(rpc.RegisterArena(memory)).Close())

	_, err := p.Client.Expose(memory, 0)
	wantCode(t, err, codes.InvalidArgument, "rpc.Readable")
	wantCode(t, rpc.RemoteOf(context.Background()).Read(bounded(t), 1), codes.FailedPrecondition, "handler's context")
}
