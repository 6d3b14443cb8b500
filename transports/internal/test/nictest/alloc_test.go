package nictest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// spyingNIC counts the bytes that are posted straight from memory of rpc.Alloc.
type spyingNIC struct {
	*verbstest.FakeDevice
	direct atomic.Int64
}

type spyingQP struct {
	verbs.QP
	nic *spyingNIC
}

func (n *spyingNIC) NewQP(cfg verbs.QPConfig) (verbs.QP, error) {
	qp, err := n.FakeDevice.NewQP(cfg)
	return spyingQP{qp, n}, err
}

func (qp spyingQP) PostSend(sends []verbs.Send) (int, error) {
	for _, send := range sends {
		for _, sge := range send.Gather {
			if b, _ := mem.FindAllocated(sge.Data); b != nil {
				qp.nic.direct.Add(int64(len(sge.Data)))
				b.Release()
			}
		}
	}
	return qp.QP.PostSend(sends)
}

type digestServer struct {
	testsvc.UnimplementedNotesServer
}

func (digestServer) Unary(_ context.Context, req testsvc.NoteView) (*testsvc.Note, error) {
	sum := sha256.Sum256(slices.Concat(req.Data(), req.TextBytes(), req.Inner().Data()))
	return &testsvc.Note{Data: sum[:]}, nil
}

// callOverNIC returns a function that checks that a note arrives intact.
func callOverNIC(t *testing.T, cfg verbstest.FakeConfig) (*spyingNIC, func(*testsvc.Note)) {
	fabric := verbstest.NewFabric(1)
	t.Cleanup(func() { fabric.Check(t) })
	over := func(device verbs.Device) rpc.Option {
		open := func() (verbs.Device, error) { return device, nil }
		return rpc.Transports((&rdma.Devices{Hardware: open, Memlock: cfg.Memlock}).Transport("rc"))
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(over(fabric.NewDevice(cfg)))
	testsvc.RegisterNotesServer(server, digestServer{})
	go server.Serve(l) //nolint:errcheck // Dial shows a failure
	nic := &spyingNIC{FakeDevice: fabric.NewDevice(cfg)}
	conn, err := rpc.Dial(t.Context(), "rc://"+l.Addr().String()+"?device=verbs", over(nic))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		conn.Close()
		if err := server.Shutdown(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return nic, func(note *testsvc.Note) {
		t.Helper()
		want := sha256.Sum256(slices.Concat(note.Data, []byte(note.Text), note.Inner.Data))
		if reply, err := testsvc.NewNotesClient(conn).Unary(t.Context(), note); err != nil || !bytes.Equal(reply.Data(), want[:]) {
			t.Fatalf("the note did not arrive intact: %v", err)
		}
	}
}

// allocatedNote has two fields from rpc.Alloc, with ordinary memory between them.
func allocatedNote(t *testing.T) (*mem.Buffer, *testsvc.Note) {
	b := rpc.Alloc(1 << 20)
	t.Cleanup(b.Release)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(b.Bytes())
	return b, &testsvc.Note{Data: b.Bytes()[:300001], Text: string(make([]byte, 700)), Inner: &testsvc.Note{Data: b.Bytes()[300001:]}}
}

func TestANICSendsAllocatedMemoryFromWhereItLies(t *testing.T) {
	for sges, least := range map[int]int64{2: 1 << 18, 3: 1 << 19, 8: 1 << 20} {
		nic, call := callOverNIC(t, verbstest.FakeConfig{SendSGEs: sges})
		b, note := allocatedNote(t)
		// The first calls are copied, while the region is being registered.
		testutil.Eventually(t, "a call that is not copied", func() bool {
			call(note)
			return nic.direct.Load() > 0
		})
		nic.direct.Store(0)
		call(note)
		if nic.direct.Load() < least {
			t.Errorf("with %d SGEs, %d bytes went without a copy; want %d", sges, nic.direct.Load(), least)
		}
		testutil.Eventually(t, "the transport to drop its reference", func() bool { return !b.Shared() })
	}
}

func TestMemoryThatCannotBeRegisteredIsCopied(t *testing.T) {
	for _, memlock := range []int64{0, 8 << 20} {
		nic, call := callOverNIC(t, verbstest.FakeConfig{Memlock: memlock})
		nic.Fail(verbstest.OpRegister, 1)
		_, note := allocatedNote(t)
		for range 5 {
			call(note)
		}
		if n := nic.direct.Load(); n != 0 {
			t.Errorf("with a memlock limit of %d, %d bytes were sent from unregistered memory", memlock, n)
		}
	}
}
