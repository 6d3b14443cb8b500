package interop_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

var (
	streamKinds = allKinds[1:]
	refused     = status.Error(codes.Aborted, "said no")
	reserved    = metadata.Pairs("kept", "1", ":authority", "forged", ":path", "forged", "content-type", "forged", "user-agent", "forged", "te", "forged",
		"grpc-status", "0", "grpc-message", "forged", "grpc-timeout", "1n", "grpc-encoding", "forged", "grpc-message-type", "forged")
	ordinary = metadata.Pairs("k", "2", "k", "1", "k", "2", "empty", "", "a.b_c-9", " ~,", "raw-bin", "\x00\xff\n", "grpc-trace-bin", "\x01")
)

// setting is a handler that sets md as both the header and the trailer, and returns err.
func setting(md metadata.MD, err error) func(*trial, context.Context, grpc.ServerStream) error {
	return func(tr *trial, ctx context.Context, _ grpc.ServerStream) error {
		tr.server.note("set", grpc.SetHeader(ctx, md), grpc.SetHeader(ctx, md), grpc.SetTrailer(ctx, md), grpc.SetTrailer(ctx, md))
		return err
	}
}

func failing(err error) func(*trial, context.Context, grpc.ServerStream) error {
	return setting(nil, err)
}

func with(opts ...grpc.CallOption) func(*trial) []grpc.CallOption {
	return func(*trial) []grpc.CallOption { return opts }
}

var metadataScenarios = []scenario{
	{name: "no metadata"},
	{name: "no metadata under TLS", tls: true},
	{name: "ordinary metadata", outgoing: ordinary, handler: setting(ordinary, nil)},
	{name: "metadata of a failure", handler: setting(ordinary, refused), want: codes.Aborted},
	{name: "empty metadata of a failure", outgoing: metadata.MD{}, handler: setting(metadata.MD{}, refused), want: codes.Aborted},
	{name: "a key with no values", outgoing: metadata.MD{"k": nil}},
	{name: "appended metadata", outgoing: ordinary, client: func(tr *trial, ctx context.Context) {
		tr.call(metadata.AppendToOutgoingContext(ctx, "K", "3", "k", "0"))
	}},
	{name: "reserved keys", outgoing: reserved, handler: setting(reserved, refused), want: codes.Aborted},
	{name: "a space in a key", outgoing: metadata.Pairs("a b", "1"), unserved: true, want: codes.Internal},
	{name: "an empty key", outgoing: metadata.Pairs("", "1"), unserved: true, want: codes.Internal},
	{name: "a line break in a value", outgoing: metadata.Pairs("k", "a\r\nb"), unserved: true, want: codes.Internal},
	{name: "a value beyond ASCII", outgoing: metadata.Pairs("k", "é"), unserved: true, want: codes.Internal},
	{name: "a reply's value beyond ASCII", handler: setting(metadata.Pairs("k", "é"), nil)},
	{name: "a line break in a reply's value", handler: setting(metadata.Pairs("k", "a\nb"), refused), unserved: true, unfinished: true, want: codes.Internal},
	{name: "a stream checks its header", kinds: streamKinds, handler: func(tr *trial, _ context.Context, s grpc.ServerStream) error {
		tr.server.note("set", s.SetHeader(metadata.Pairs("k", "é")), s.SendHeader(metadata.Pairs("a b", "1")), s.SetHeader(ordinary))
		s.SetTrailer(ordinary)
		return nil
	}},
	{name: "a header is sent once", handler: func(tr *trial, ctx context.Context, _ grpc.ServerStream) error {
		tr.server.note("sent", grpc.SendHeader(ctx, ordinary), grpc.SendHeader(ctx, nil), grpc.SetHeader(ctx, ordinary), grpc.SetHeader(ctx, nil))
		return nil
	}},
	{name: "an empty header before a failure", unlike: "OutHeader", want: codes.Aborted, handler: func(tr *trial, ctx context.Context, _ grpc.ServerStream) error {
		tr.server.note("sent", grpc.SendHeader(ctx, nil))
		return refused
	}},
	{name: "no header after a reply", kinds: streamKinds, want: codes.Aborted, unfinished: true, handler: func(tr *trial, _ context.Context, s grpc.ServerStream) error {
		tr.server.note("late", s.SendMsg(new(text)), s.SetHeader(ordinary), s.SendHeader(nil))
		return refused
	}},
	{name: "a header outlives a failure", kinds: []kind{download, chat}, want: codes.Aborted, handler: func(tr *trial, _ context.Context, s grpc.ServerStream) error {
		tr.server.note("sent", s.SendMsg(new(text)))
		return refused
	}},
	{name: "a header comes early", kinds: []kind{uploads, chat}, handler: func(_ *trial, _ context.Context, s grpc.ServerStream) error {
		s.SetTrailer(ordinary)
		return s.SendHeader(ordinary)
	}, client: func(tr *trial, ctx context.Context) {
		s := tr.open(ctx, tr.kind)
		tr.client.note("sent", s.SendMsg(new(text)))
		header := must(s.Header())
		tr.client.note("early", header, s.CloseSend())
		header.Set("changed", "1")
		tr.drain(s)
	}},
}

var statusScenarios = []scenario{
	{name: "details", want: codes.Aborted, handler: failing(must(status.New(codes.Aborted, "said é%\n").WithDetails(&errdetails.ErrorInfo{})).Err())},
	{name: "a status that is not UTF-8", want: codes.Aborted, handler: failing(status.Error(codes.Aborted, "said \xff"))},
	{name: "an unknown code", want: 77, handler: failing(status.Error(77, "said 77"))},
	{name: "a plain error", want: codes.Unknown, handler: failing(errors.New("said plainly"))},
	{name: "a wrapped status", want: codes.Aborted, handler: failing(fmt.Errorf("said: %w", refused))},
	{name: "a context's error", want: codes.DeadlineExceeded, handler: failing(context.DeadlineExceeded)},
	{name: "io.EOF", want: codes.Unknown, handler: failing(io.EOF)},
	{name: "an unknown method", kinds: []kind{{"Other", true, true}}, unserved: true, want: codes.Unimplemented, client: func(tr *trial, ctx context.Context) {
		tr.stream(ctx, chat)
	}},
	{name: "no replies", kinds: []kind{download, chat}, handler: failing(errDone)},
	{name: "no reply", kinds: []kind{uploads}, handler: failing(errDone), want: codes.Internal, unfinished: true},
	{name: "no request", kinds: []kind{unary, download}, want: codes.Internal, unserved: true, client: func(tr *trial, ctx context.Context) { tr.stream(ctx, chat) }},
	{name: "two requests", kinds: []kind{unary, download}, want: codes.Internal, unserved: true, unfinished: true, client: func(tr *trial, ctx context.Context) {
		tr.stream(ctx, chat, new(text), new(text))
	}},
	{name: "one request as a stream", kinds: []kind{unary, download}, client: func(tr *trial, ctx context.Context) { tr.stream(ctx, chat, new(text)) }},
	{name: "a second request at the client", kinds: []kind{download}, handler: replyAndWait, want: codes.Internal, unserved: true, unfinished: true, client: func(tr *trial, ctx context.Context) {
		s := tr.open(ctx, download)
		tr.client.note("sent", s.SendMsg(new(text)), s.SendMsg(new(text)))
	}},
	{name: "two replies", kinds: []kind{uploads, chat}, want: codes.Internal, unserved: true, unfinished: true,
		handler: func(_ *trial, _ context.Context, s grpc.ServerStream) error { return s.SendMsg(new(text)) },
		client: func(tr *trial, ctx context.Context) {
			s := must(tr.cc.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, tr.kind.method()))
			tr.client.note("sent", s.SendMsg(new(text)), s.CloseSend())
			tr.code = status.Code(s.RecvMsg(new(text)))
			tr.client.note("end", tr.code)
		}},
	{name: "a malformed request", want: codes.Internal, client: func(tr *trial, ctx context.Context) {
		tr.stream(ctx, tr.kind, wrapperspb.Bytes([]byte{0xff}))
	}},
	{name: "a request that cannot be encoded", want: codes.Internal, unserved: true, unfinished: true, client: func(tr *trial, ctx context.Context) {
		tr.stream(ctx, tr.kind, 7)
	}},
	{name: "a reply that cannot be encoded", kinds: streamKinds, want: codes.Internal, unfinished: true, handler: func(tr *trial, _ context.Context, s grpc.ServerStream) error {
		tr.server.note("sent", s.SendMsg(7))
		return errDone
	}},
	{name: "cancelled before", want: codes.Canceled, unserved: true, client: func(tr *trial, ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		cancel()
		tr.call(ctx)
	}},
	{name: "cancelled", kinds: []kind{chat}, want: codes.Canceled, handler: replyAndWait, client: func(tr *trial, ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		s := tr.open(ctx, chat)
		tr.client.note("began", s.SendMsg(new(text)), s.RecvMsg(new(text)))
		cancel()
		tr.drain(s)
		tr.client.note("late", s.SendMsg(new(text)))
	}},
	{name: "closed", kinds: []kind{chat}, want: codes.Canceled, unfinished: true, handler: replyAndWait, client: func(tr *trial, ctx context.Context) {
		s := tr.open(ctx, chat)
		tr.client.note("began", s.SendMsg(new(text)), s.RecvMsg(new(text)))
		err := tr.cc.(io.Closer).Close()
		<-s.Context().Done()
		tr.client.note("closed", s.RecvMsg(new(text)), err, tr.cc.Invoke(ctx, unary.method(), new(text), new(text)))
	}},
}

func replyAndWait(_ *trial, ctx context.Context, s grpc.ServerStream) error { //nolint:revive // it stands for a method of trial
	if err := errors.Join(s.SetHeader(ordinary), s.SendMsg(new(text))); err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}

// An identity is credentials that also send what they were told.
type identity struct {
	name   string
	secure bool
	err    error
}

func (c identity) RequireTransportSecurity() bool { return c.secure }

func (c identity) GetRequestMetadata(ctx context.Context, uri ...string) (map[string]string, error) {
	request, _ := credentials.RequestInfoFromContext(ctx)
	return map[string]string{"Authorization": c.name, "told": fmt.Sprint(uri, request.Method, " ", request.AuthInfo.AuthType())}, c.err
}

func as(name string) grpc.CallOption { return grpc.PerRPCCredentials(identity{name: name}) }

var credentialScenarios = func() []scenario {
	admin := []grpc.CallOption{as("admin")}
	secure := with(grpc.PerRPCCredentials(identity{name: "guest", secure: true}))
	all := []scenario{
		{name: "default credentials", defaults: admin},
		{name: "a call's credentials replace the default", defaults: admin, options: with(as("other"), as("guest"))},
		{name: "no credentials replace the default", defaults: admin, options: with(grpc.PerRPCCredentials(nil))},
		{
			name: "every kind of credentials", credentials: []credentials.PerRPCCredentials{identity{name: "first"}, identity{name: "second"}},
			options: with(as("guest")), outgoing: metadata.Pairs("authorization", "passed on"),
		},
		{name: "secure credentials", tls: true, options: secure},
		{name: "secure credentials for a named server", tls: true, serverName: "localhost", options: secure},
		{name: "secure credentials in the clear", options: secure, unserved: true, want: codes.Unauthenticated},
		{name: "credentials with a line break", options: with(as("guest\n")), unserved: true, want: codes.Internal},
		{name: "an authority", tls: true, options: with(as("guest"), grpc.CallAuthority("localhost:1"))},
		{name: "an authority in the clear", options: with(grpc.CallAuthority("forged"))},
		{name: "a wrong authority", tls: true, options: with(as("guest"), grpc.CallAuthority("other.test")), unserved: true, want: codes.Unavailable},
		{name: "a call's credentials fail", options: with(grpc.PerRPCCredentials(identity{err: io.ErrNoProgress})), unserved: true, want: codes.Internal},
		{name: "a connection's credentials fail", credentials: []credentials.PerRPCCredentials{identity{err: io.ErrNoProgress}}, unserved: true, want: codes.Unauthenticated},
	}
	restricted := []codes.Code{
		codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.DataLoss,
	}
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		s := scenario{name: "credentials fail with " + code.String(), kinds: []kind{unary}, unserved: true, want: code}
		s.options = with(grpc.PerRPCCredentials(identity{err: status.Error(code, "said so")}))
		if slices.Contains(restricted, code) {
			s.want = codes.Internal
		}
		all = append(all, s)
	}
	return all
}()

// A plainCodec sends a text as its bytes, with a mark that protobuf would refuse. It notes
// its calls if it has a journal.
type plainCodec struct {
	name string
	j    *journal
}

func init() { encoding.RegisterCodec(plainCodec{name: "plain"}) }

func (c plainCodec) Name() string { return c.name }

func (c plainCodec) Marshal(v any) ([]byte, error) {
	if c.j != nil {
		c.j.add("marshal")
	}
	return []byte("!!" + v.(*text).GetValue()[2:] + "!!"), nil
}

func (c plainCodec) Unmarshal(data []byte, v any) error {
	if c.j != nil {
		c.j.add("unmarshal")
	}
	v.(*text).Value = string(data[:len(data)-2])
	return nil
}

var optionScenarios = []scenario{
	{name: "waiting for ready", options: with(grpc.WaitForReady(true))},
	{name: "limits that fit", options: with(grpc.MaxCallSendMsgSize(7), grpc.MaxCallRecvMsgSize(7))},
	{name: "a call's limit replaces the default", defaults: []grpc.CallOption{grpc.MaxCallRecvMsgSize(1)}, options: with(grpc.MaxCallRecvMsgSize(7))},
	{name: "a request that is too large", options: with(grpc.MaxCallSendMsgSize(6)), unserved: true, want: codes.ResourceExhausted},
	{name: "a reply that is too large", options: with(grpc.MaxCallRecvMsgSize(6)), unfinished: true, want: codes.ResourceExhausted},
	{name: "a registered codec", unlike: "OutPayload", options: with(grpc.CallContentSubtype("Plain"))},
	{name: "the default codec by name", options: with(grpc.CallContentSubtype("proto"))},
	{name: "an unknown codec", options: with(grpc.CallContentSubtype("other")), unserved: true, want: codes.Internal},
	{name: "a codec forced at the client", unlike: "OutPayload", options: func(tr *trial) []grpc.CallOption {
		return []grpc.CallOption{grpc.ForceCodec(plainCodec{"plain", &tr.client})}
	}},
	{name: "a codec that the server lacks", options: with(grpc.ForceCodec(plainCodec{name: "other"})), want: codes.Internal},
	{
		name: "a codec forced at both ends", unlike: "OutPayload", options: with(grpc.ForceCodec(plainCodec{name: "other"})),
		serverCodec: func(tr *trial) encoding.Codec { return plainCodec{"other", &tr.server} },
	},
	{name: "a compressor", options: with(grpc.UseCompressor(gzip.Name))},
	{name: "an unknown compressor", options: with(grpc.UseCompressor("other")), unserved: true, want: codes.Internal},
	{name: "a handler's compressor", http2Only: true, handler: func(tr *trial, ctx context.Context, _ grpc.ServerStream) error {
		tr.server.note("accepted", must(grpc.ClientSupportedCompressors(ctx)))
		return grpc.SetSendCompressor(ctx, gzip.Name)
	}},
}
