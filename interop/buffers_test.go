package interop_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/stats"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/interop"
	stock "github.com/verbatim-rpc/verbatim/interop/testdata/testsvc"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

type blobValue = wrapperspb.BytesValue

// A sharingCodec copies nothing, as encoding.CodecV2 allows. It never frees what it keeps.
type sharingCodec struct{ encoding.CodecV2 }

func (sharingCodec) Name() string { return "sharing" }

func (sharingCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.(*blobValue).GetValue())}, nil
}

func (sharingCodec) Unmarshal(data mem.BufferSlice, v any) error {
	v.(*blobValue).Value = data.MaterializeToBuffer(mem.DefaultBufferPool()).ReadOnlyData()
	return nil
}

func init() { encoding.RegisterCodecV2(sharingCodec{}) }

// useAsProto has sharingCodec stand in for protobuf's until the test ends.
func useAsProto(t *testing.T) {
	usual := encoding.GetCodecV2("proto")
	encoding.RegisterCodecV2(renamed{sharingCodec{}})
	t.Cleanup(func() { encoding.RegisterCodecV2(usual) })
}

type renamed struct{ encoding.CodecV2 }

func (renamed) Name() string { return "proto" }

const blobMethod = "/test.Blobs/Swap"

func serveBlobs(r grpc.ServiceRegistrar, f func(*blobValue) any) {
	r.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Blobs", Methods: []grpc.MethodDesc{{
		MethodName: "Swap",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			req := new(blobValue)
			if err := decode(req); err != nil {
				return nil, err
			}
			return f(req), nil
		},
	}}}, nil)
}

func TestACodecMayKeepWhatItDecodes(t *testing.T) {
	useAsProto(t)
	overTransports(t, func(t *testing.T, transport string) {
		kept := make(chan []byte, 100)
		srv := rpctest.NewServer(t, rpc.BorrowRequests())
		serveBlobs(interop.Registrar(srv), func(req *blobValue) any { kept <- req.GetValue(); return req })
		cc := interop.ClientConn(srv.Dial(transport))
		for _, size := range []int{600, 64 << 10} {
			var replies []*blobValue
			for i := range 20 {
				replies = append(replies, new(blobValue))
				check(t, cc.Invoke(bounded(t), blobMethod, wrapperspb.Bytes(bytes.Repeat([]byte{byte(i)}, size)), replies[i]))
			}
			for i, reply := range replies {
				if want := bytes.Repeat([]byte{byte(i)}, size); !bytes.Equal(<-kept, want) || !bytes.Equal(reply.GetValue(), want) {
					t.Fatalf("later calls overwrote request or reply %d, of %d bytes", i, size)
				}
			}
		}
	})
}

// A spoilingPool overwrites what has been put back as soon as gRPC has queued a reply, as
// the next handler might. The reply is far larger than what HTTP/2 may have sent by then.
type spoilingPool struct {
	statsJournal
	free chan []byte
}

func (p spoilingPool) Put(b []byte) { p.free <- b }

func (p spoilingPool) HandleRPC(_ context.Context, s stats.RPCStats) {
	if _, ok := s.(*stats.OutPayload); ok {
		clear(<-p.free)
	}
}

type pooledNotes struct {
	stockNotes
	pool spoilingPool
}

const pooledBlobs = 20

func (n pooledNotes) Unary(context.Context, *stock.Note) (*flatbuffers.Builder, error) {
	b := stockNote(1, bytes.Repeat(blob, pooledBlobs))
	defer n.pool.Put(b.Bytes)
	return b, nil
}

func TestAReplyIsFinishedWithAsItsHandlerReturnsOverHTTP2(t *testing.T) {
	pool := spoilingPool{free: make(chan []byte, 1)}
	schema := func(r *rpc.Server) {
		testsvc.RegisterNotesServer(r, unaryNotes{f: func(context.Context, view) (*note, error) {
			data := bytes.Repeat(blob, pooledBlobs)
			defer pool.Put(data)
			return &note{Data: data}, nil
		}})
	}
	flatc := func(r *rpc.Server) { stock.RegisterNotesServer(interop.Registrar(r), pooledNotes{pool: pool}) }
	protobuf := func(r *rpc.Server) {
		serveBlobs(interop.Registrar(r), func(*blobValue) any {
			data := bytes.Repeat(blob, pooledBlobs)
			defer pool.Put(data)
			return wrapperspb.Bytes(data)
		})
	}
	getNote := func(t *testing.T, cc grpc.ClientConnInterface) []byte {
		return must(testsvc.NewNotesClient(interop.Caller(cc)).Unary(bounded(t), nil)).Data()
	}
	getBlob := func(opts ...grpc.CallOption) func(*testing.T, grpc.ClientConnInterface) []byte {
		return func(t *testing.T, cc grpc.ClientConnInterface) []byte {
			reply := new(blobValue)
			check(t, cc.Invoke(bounded(t), blobMethod, new(blobValue), reply, opts...))
			return reply.GetValue()
		}
	}
	sharing, watch := getBlob(grpc.CallContentSubtype("sharing")), grpc.StatsHandler(pool)
	exposing := func(register func(*rpc.Server), opts ...grpc.ServerOption) func(*testing.T) *grpc.Server {
		return func(*testing.T) *grpc.Server {
			srv := rpc.NewServer()
			register(srv)
			return interop.NewGRPCServer(srv, append(opts, watch)...)
		}
	}
	for name, c := range map[string]struct {
		server func(*testing.T) *grpc.Server
		get    func(*testing.T, grpc.ClientConnInterface) []byte
	}{
		"schema":               {exposing(schema), getNote},
		"schema, Codec forced": {exposing(schema, grpc.ForceServerCodecV2(interop.Codec{})), getNote},
		"flatc":                {exposing(flatc), getNote},
		"flatc's codec forced": {exposing(flatc, grpc.ForceServerCodec(flatbuffers.FlatbuffersCodec{})), getNote},
		"protobuf":             {exposing(protobuf), getBlob()},
		"a codec of the call":  {exposing(protobuf), sharing},
		"a codec forced":       {exposing(protobuf, grpc.ForceServerCodecV2(sharingCodec{})), sharing},
		"a codec for protobuf": {func(t *testing.T) *grpc.Server { useAsProto(t); return exposing(protobuf)(t) }, getBlob()},
		"Codec on a server of the user's": {func(*testing.T) *grpc.Server {
			server := grpc.NewServer(grpc.ForceServerCodecV2(interop.Codec{}), watch)
			stock.RegisterNotesServer(server, pooledNotes{pool: pool})
			return server
		}, getNote},
	} {
		t.Run(name, func(t *testing.T) { wantBlobs(t, name, c.get(t, overHTTP2(t, c.server(t))), pooledBlobs) })
	}
}

// A blob keeps the buffer that it came in, which must then serve no later message.
func TestAProtobufBlobIsItsReceiversOwn(t *testing.T) {
	for _, transport := range testutil.Transports("shm", "rc", "ud", "tcp") {
		kept := make(chan []byte, 10)
		srv := rpctest.NewServer(t, rpc.BorrowRequests())
		serveBlobStream(interop.Registrar(srv), func(s grpc.ServerStream) error {
			req := new(blobValue)
			return each(func() (any, error) { return req, s.RecvMsg(req) }, func(m any) error { kept <- req.GetValue(); return s.SendMsg(m) })
		})
		s := must(interop.ClientConn(srv.Dial(transport)).NewStream(bounded(t), &swapDesc, blobMethod))
		for _, size := range []int{16 << 10, 300 << 10} {
			reply, replies := new(blobValue), make([][]byte, cap(kept))
			for i := range replies {
				check(t, errors.Join(s.SendMsg(wrapperspb.Bytes(bytes.Repeat([]byte{byte(i)}, size))), s.RecvMsg(reply)))
				replies[i] = reply.GetValue()
			}
			for i, reply := range replies {
				if want := bytes.Repeat([]byte{byte(i)}, size); !bytes.Equal(<-kept, want) || !bytes.Equal(reply, want) {
					t.Fatalf("%s: later messages overwrote request or reply %d, of %d bytes", transport, i, size)
				}
			}
		}
	}
}
