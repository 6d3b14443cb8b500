package rpc_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

func spoil(b []byte) { copy(b, bytes.Repeat([]byte{0xff}, len(b))) }

// garble spoils the body of each message, while on is set.
func garble(on *atomic.Bool) func(header, body []byte) {
	return func(_, body []byte) {
		if on.Load() {
			spoil(body)
		}
	}
}

func TestMalformedRequest(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		var on atomic.Bool
		srv := serve(t, notes{})
		defer bystand(t, dial(srv, transport))()
		c := dial(srv, transport, tamper(transport, garble(&on)))
		on.Store(true)
		wantCode(t, call(bounded(t), c, nil), codes.InvalidArgument, "is malformed: invalid testsvc.Note")
		on.Store(false)
		roundTrip(t, c, 1, 1)

		c = dial(srv, transport, tamper(transport, func(header, _ []byte) { spoil(header) }))
		wantCode(t, call(bounded(t), c, nil), codes.InvalidArgument, "header is malformed")
	})
}

func TestMalformedReply(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		var on atomic.Bool
		c := dial(serve(t, notes{}, tamper(transport, garble(&on))), transport)
		on.Store(true)
		wantCode(t, call(bounded(t), c, &note{Id: 1}), codes.Internal, "is malformed")
		on.Store(false)
		roundTrip(t, c, 1, 1)
	})
}

func TestMessageOverTheLimit(t *testing.T) {
	const limit = 2 * kib
	overAll(t, func(t *testing.T, transport string, call kind) {
		small := rpc.MaxMessageSize(limit)
		strict := serve(t, notes{}, small)
		defer bystand(t, dial(strict, transport))()
		for name, c := range map[string]client{
			"request": dial(strict, transport),
			"reply":   dial(serve(t, notes{}), transport, small),
		} {
			t.Run(name, func(t *testing.T) {
				for _, size := range []int{limit, mib} {
					wantCode(t, call(bounded(t), c, &note{Id: 1, Data: make([]byte, size)}), codes.ResourceExhausted, "limit of 2048; raise rpc.MaxMessageSize")
				}
				roundTrip(t, c, 1, limit/2)
			})
		}
		// A peer that ignores the limit which it was told loses its connection.
		for _, size := range []int{limit, mib} {
			careless := newClient(rpc.IgnoreLimits(strict.Dial(transport)))
			wantCode(t, call(bounded(t), careless, &note{Id: 1, Data: make([]byte, size)}), codes.Unavailable, "")
		}
	})
}

func TestLimitIsExact(t *testing.T) {
	req := &note{Data: make([]byte, 100*kib)}
	size := len(must(serde.Marshal(req)))
	over(t, allTransports, func(t *testing.T, transport string) {
		for limit, code := range map[int]codes.Code{size: codes.OK, size - 1: codes.ResourceExhausted} {
			srv := serve(t, notes{}, rpc.MaxMessageSize(limit))
			wantCode(t, kinds["unary"](bounded(t), dial(srv, transport), req), code, "")
			if err := kinds["unary"](bounded(t), newClient(rpc.IgnoreLimits(srv.Dial(transport))), req); (err == nil) != (code == codes.OK) {
				t.Errorf("ignoring a limit of %d, a message of %d bytes gave %v", limit, size, err)
			}
		}
	})
}

// A stream that lost a message must fail even if its handler takes no notice.
func TestHandlerCannotHideALostMessage(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		var on atomic.Bool
		srv := serve(t, notes{
			upload: func(_ context.Context, in receiver) (*note, error) { _, _ = in.Recv(); return nil, nil },
			download: func(_ context.Context, _ view, out sender) error {
				_, _ = out.Send(&note{Data: make([]byte, 2*kib)}), out.Send(nil)
				return nil
			},
		}, rpc.MaxMessageSize(kib))
		c := dial(srv, transport, tamper(transport, garble(&on)), rpc.MaxMessageSize(kib))
		_, err := must(c.Download(bounded(t), nil)).Recv()
		wantCode(t, err, codes.ResourceExhausted, "")
		wantCode(t, kinds["upload"](bounded(t), c, &note{Data: make([]byte, 2*kib)}), codes.ResourceExhausted, "")
		on.Store(true)
		wantCode(t, kinds["upload"](bounded(t), c, nil), codes.InvalidArgument, "")
	})
}

func TestEndsDisagreeOnStreaming(t *testing.T) {
	conn := serve(t, notes{}).Dial("tcp")
	method := func(name string) *rpc.Method {
		return &rpc.Method{Name: "/testsvc.Notes/" + name, Request: testsvc.TypeOfNote, Reply: testsvc.TypeOfNote}
	}
	_, err := rpc.Call[view](bounded(t), conn, method("Download"), &note{Id: 0})
	wantCode(t, err, codes.Internal, "without a reply")
	_, err = rpc.Call[view](bounded(t), conn, method("Download"), &note{Id: 2})
	wantCode(t, err, codes.Internal, "several replies")
}

// A proxy does not know its methods' kinds, and opens a stream for each.
func TestUnaryMethodOpenedAsAStream(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		var ran atomic.Int32
		conn := serve(t, notes{unary: func(_ context.Context, req view) (*note, error) { ran.Add(1); return echo(req), nil }},
			rpc.BorrowRequests(), rpc.MaxMemory(mib)).Dial(transport)
		method := &rpc.Method{Name: "/testsvc.Notes/Unary", ClientStreams: true, ServerStreams: true, Request: testsvc.TypeOfNote, Reply: testsvc.TypeOfNote}
		call := func(requests ...[]byte) (replies [][]byte, err error) {
			s := must(rpc.CallBidiStream[*note, view](bounded(t), conn, method))
			for _, data := range requests {
				_ = s.Send(&note{Data: data}) // Recv reports a failure
			}
			check(t, s.CloseSend())
			err = forEach(s.Recv, func(reply view) error { replies = append(replies, reply.Data()); return nil })
			return replies, err
		}
		_, err := call()
		wantNotExecuted(t, err, codes.InvalidArgument, "no request")
		_, err = call(make([]byte, 100*kib), nil)
		wantNotExecuted(t, err, codes.InvalidArgument, "takes one request")
		for _, size := range []int{1, mib, mib} { // each needs the memory of the last
			if data := pattern(1, size); !slices.EqualFunc(must(call(data)), [][]byte{data}, bytes.Equal) {
				t.Errorf("%d bytes did not come back once", size)
			}
		}
		if ran.Load() != 3 {
			t.Errorf("the handler ran %d times for 3 calls", ran.Load())
		}
	})
}

func TestMaxConcurrentCalls(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{}, rpc.MaxConcurrentCalls(2))
		c := dial(srv, transport)
		defer bystand(t, c)()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		must(c.Chat(ctx))
		wantCode(t, kinds["unary"](bounded(t), c, nil), codes.ResourceExhausted, "rpc.MaxConcurrentCalls")
		roundTrip(t, dial(srv, transport), 1, 1)
		cancel()
		eventually(t, "there is room again", func() bool { return kinds["unary"](bounded(t), c, nil) == nil })
	})
}

func TestMaxMemoryMakesClientsWait(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		var running atomic.Int32
		srv := serve(t, notes{unary: func(ctx context.Context, req view) (*note, error) {
			defer running.Add(-1)
			if n := running.Add(1); n > 2 {
				t.Errorf("the server holds %d requests of 1 MiB", n)
			}
			info, _ := rpc.InfoOf(ctx)
			for range 100 {
				info.Stats() // give others time to arrive
			}
			return echo(req), nil
		}}, rpc.MaxMemory(5*mib/2))
		clients := []client{dial(srv, transport), dial(srv, transport), dial(srv, transport)}
		concurrently(12, func(i int) { roundTrip(t, clients[i%3], uint64(i), mib) })
	})
}

func TestWrongTargetsAndOptions(t *testing.T) {
	srv := serve(t, notes{})
	defer bystand(t, dial(srv, "rc"))()
	for _, tc := range []struct {
		target string
		option rpc.DialOption
		code   codes.Code
		text   string
	}{
		{"", nil, codes.InvalidArgument, "must be host:port"},
		{"127.0.0.1", nil, codes.InvalidArgument, "must be host:port"},
		{"ADDR,127.0.0.1:1", nil, codes.InvalidArgument, "rpc.NewClient"},
		{"quic://ADDR", nil, codes.InvalidArgument, `"quic"`},
		{"rc://ADDR?speed=9", nil, codes.InvalidArgument, `unknown option "speed"`},
		{"rc://ADDR?cc=reno", nil, codes.InvalidArgument, "dctcp"},
		{"rc://ADDR?recovery=sack", nil, codes.InvalidArgument, "gbn"},
		{"rc://ADDR?sl=16", nil, codes.InvalidArgument, "from 0 to 15"},
		{"rc://ADDR?cc=swift&cc=none", nil, codes.InvalidArgument, "2 times"},
		{"rc://ADDR", rpc.Controller("swift", cc.Params{"colour": "red"}), codes.InvalidArgument, "colour"},
		{"rc://ADDR", rpc.Recovery("sack"), codes.InvalidArgument, `"sack"`},
		{"rc://ADDR", rpc.ServiceLevel(16), codes.InvalidArgument, "service level"},
		{"rc://ADDR", rpc.MaxMessageSize(-1), codes.InvalidArgument, "largest message"},
		{"rc://ADDR", rpc.MaxMetadataSize(-1), codes.InvalidArgument, "MaxMetadataSize"},
		{"rc://ADDR?device=nosuch0", nil, codes.Unavailable, "nosuch0"},
		{"ud://ADDR?device=soft", rpc.GID(1), codes.InvalidArgument, "drop the options port and gid"},
		{"ud://ADDR?device=soft", rpc.DevicePort(1), codes.InvalidArgument, "drop the options port and gid"},
		{"tcp://ADDR?cc=swift", nil, codes.InvalidArgument, "choose rc or ud"},
		{"tcp://ADDR?recovery=irn", nil, codes.InvalidArgument, "choose rc or ud"},
		{"tcp://ADDR", rpc.Device("soft"), codes.InvalidArgument, "choose rc or ud"},
		{"tcp://ADDR?tclass=106", nil, codes.InvalidArgument, "choose rc or ud"},
	} {
		opts := []rpc.DialOption{rpc.TrafficClass(0)}
		if tc.option != nil {
			opts = append(opts, tc.option)
		}
		_, err := rpc.Dial(bounded(t), strings.Replace(tc.target, "ADDR", srv.Addr(), 1), opts...)
		wantCode(t, err, tc.code, tc.text)
	}
}

func TestWrongServerOptions(t *testing.T) {
	for text, option := range map[string]rpc.ServerOption{
		"MaxConcurrentCalls": rpc.MaxConcurrentCalls(0), "MaxMemory": rpc.MaxMemory(-1), "largest message": rpc.MaxMessageSize(-1),
		"MaxMetadataSize": rpc.MaxMetadataSize(-1), "no certificate": rpc.TLS(&tls.Config{ServerName: "a client's"}),
	} {
		srv := rpc.NewServer(option)
		check(t, srv.Close()) // so that Serve returns in any case
		if err := srv.ListenAndServe("127.0.0.1:0"); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error about %s", err, text)
		}
	}
}

func TestPeerIsNotVerbatim(t *testing.T) {
	const http = "HTTP/1.1 400 Bad Request\r\n\r\n"
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	dialled := start(func() error { _, err := rpc.Dial(bounded(t), listener.Addr().String()); return err })
	socket := must(listener.Accept())
	defer socket.Close()
	must(socket.Write([]byte(http)))
	wantCode(t, await(t, dialled), codes.Unavailable, "does not speak Verbatim")

	ctx, cancel := context.WithCancel(t.Context())
	dialled = start(func() error { _, err := rpc.Dial(ctx, listener.Addr().String()); return err })
	defer must(listener.Accept()).Close()
	cancel()
	if err := await(t, dialled); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Dial to a silent peer gave %v", err)
	}

	srv := serve(t, notes{})
	defer bystand(t, dial(srv, "rc"))()
	stranger := must(net.Dial("tcp", srv.Addr()))
	defer stranger.Close()
	must(stranger.Write([]byte(http)))
	if n, err := stranger.Read(make([]byte, 1)); err == nil {
		t.Errorf("the server answered a stranger with %d bytes", n)
	}
}

func TestMaxConnections(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{}, rpc.MaxConnections(1))
		first := srv.Dial(transport)
		undisturbed := bystand(t, newClient(first))
		_, err := connect(t, transport, srv.Addr())
		wantCode(t, err, codes.Unavailable, "MaxConnections")
		if _, err := rpc.Dial(bounded(t), srv.Addr()); err == nil || strings.Count(err.Error(), "MaxConnections of 1") != 1 {
			t.Errorf("after trying every transport, the cause is not said once: %v", err)
		}
		undisturbed()
		check(t, first.Close())
		must(clientAt(t, srv.Target(transport)).Unary(bounded(t), nil, rpc.WaitForReady()))
	})
}

func TestSilentPeerMakesRoomForAHandshake(t *testing.T) {
	t.Parallel()
	srv := serve(t, notes{}, rpc.MaxHandshakes(1))
	began := time.Now()
	silent := must(net.Dial("tcp", srv.Addr()))
	defer silent.Close()
	roundTrip(t, dial(srv, "tcp"), 1, 1)
	if waited := time.Since(began); waited < 2*time.Second {
		t.Errorf("a second handshake ran after %v, beside the first", waited)
	}
	check(t, silent.SetReadDeadline(time.Now().Add(10*time.Second))) // less than a set-up may take
	must(io.ReadAll(silent))
}

func TestMaxMetadataSize(t *testing.T) {
	fits, exceeds := metadata.Pairs("k", strings.Repeat("v", 67)), metadata.Pairs("k", strings.Repeat("v", 68))
	sending := func(md metadata.MD) context.Context { return metadata.NewOutgoingContext(bounded(t), md) }
	mirror := everyKind(func(ctx context.Context) error {
		md, _ := metadata.FromIncomingContext(ctx)
		return rpc.SetTrailer(ctx, md)
	})
	lax := serve(t, mirror)
	toStrict, strict := dial(serve(t, mirror, rpc.MaxMetadataSize(100)), "tcp"), dial(lax, "tcp", rpc.MaxMetadataSize(100))
	for _, call := range kinds {
		wantNotExecuted(t, call(sending(exceeds), toStrict, nil), codes.ResourceExhausted, "MaxMetadataSize")
		wantCode(t, call(sending(exceeds), strict, nil), codes.ResourceExhausted, "MaxMetadataSize")
		check(t, errors.Join(call(sending(fits), toStrict, nil), call(sending(fits), strict, nil)))
	}
	// Empty pairs are small on the wire, and not in memory.
	err := kinds["unary"](sending(metadata.MD{"k": make([]string, 10_000)}), dial(lax, "tcp"), nil)
	wantNotExecuted(t, err, codes.ResourceExhausted, "MaxMetadataSize")
}

func TestLargeMetadataGoesBothWays(t *testing.T) {
	limit, want := rpc.MaxMetadataSize(mib), strings.Repeat("v", 400*kib)
	mirror := everyKind(func(ctx context.Context) error {
		md := metadata.MD{"k": metadata.ValueFromIncomingContext(ctx, "k")}
		return errors.Join(rpc.SetHeader(ctx, md), rpc.SetTrailer(ctx, md))
	})
	overAll(t, func(t *testing.T, transport string, call kind) {
		var header, trailer metadata.MD
		ctx := metadata.AppendToOutgoingContext(bounded(t), "k", want)
		check(t, call(ctx, dial(serve(t, mirror, limit), transport, limit), nil, rpc.Header(&header), rpc.Trailer(&trailer)))
		if !slices.Equal(header["k"], []string{want}) || !slices.Equal(trailer["k"], []string{want}) {
			t.Error("the metadata did not come back whole")
		}
	})
}

// It changes the process's limit, and so must not be parallel.
func TestMaxMemoryFollowsGOMEMLIMIT(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(256 * mib))
	if got := 16 * rpc.ServerQuota(rpc.NewServer()).Share(); got != 64*mib {
		t.Errorf("the default is %d MiB", got/mib)
	}
	if got := 16 * rpc.ServerQuota(rpc.NewServer(rpc.MaxMemory(512*mib))).Share(); got != 512*mib {
		t.Errorf("the option gave %d MiB", got/mib)
	}
}

func TestRepliesOfEverySizeShareASmallQuota(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{}, rpc.MaxMemory(mib))
		clients := []client{dial(srv, transport), dial(srv, transport)}
		concurrently(8*len(sizes), func(i int) {
			c, size := clients[i%2], sizes[i%len(sizes)]
			roundTrip(t, c, uint64(i), size)
			if err := kinds["chat"](bounded(t), c, &note{Data: make([]byte, size)}); err != nil {
				t.Errorf("a stream of %d bytes: %v", size, err)
			}
		})
		eventually(t, "all room for replies is back", func() bool {
			replies, _ := rpc.ServerQuota(srv.Server).Held()
			return replies == 0
		})
	})
}

// A starvedListener has no descriptors for so many connections, and then fails.
type starvedListener struct {
	net.Listener // nil
	refusals     int
}

func (*starvedListener) Close() error { return nil }

func (l *starvedListener) Accept() (net.Conn, error) {
	if l.refusals == 0 {
		return nil, io.EOF
	}
	l.refusals--
	return nil, &net.OpError{Op: "accept", Err: syscall.EMFILE}
}

func TestAServerWithoutDescriptorsWarnsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := make(logLines, 200)
		err := rpc.NewServer(rpc.Logger(slog.New(slog.NewTextHandler(log, nil)))).Serve(&starvedListener{refusals: 20})
		if !errors.Is(err, io.EOF) || len(log) != 1 || !strings.Contains(<-log, "limit on open files") {
			t.Errorf("Serve gave %v, with %d more lines in the log", err, len(log))
		}
	})
}
