package interop_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// The differential test runs each scenario on grpc-go alone and then on Verbatim, and
// compares what both ends saw. Whatever it leaves out is in docs/grpc.md or
// the comment on StatsHandler.

type text = wrapperspb.StringValue

// A kind is one of the four kinds of method.
type kind struct {
	name                         string
	clientStreams, serverStreams bool
}

var (
	unary    = kind{"Unary", false, false}
	uploads  = kind{"Upload", true, false}
	download = kind{"Download", false, true}
	chat     = kind{"Chat", true, true}
	allKinds = []kind{unary, uploads, download, chat}
)

func (k kind) method() string { return "/diff.Service/" + k.name }

// A scenario's zero value is a call that echoes one message.
type scenario struct {
	name  string
	kinds []kind
	// handler runs after the first request, with a nil stream if the call is unary. The
	// request is echoed unless it returns an error, or errDone.
	handler func(*trial, context.Context, grpc.ServerStream) error
	// client stands in for trial.call.
	client   func(*trial, context.Context)
	outgoing metadata.MD
	options  func(*trial) []grpc.CallOption

	defaults    []grpc.CallOption
	credentials []credentials.PerRPCCredentials
	serverCodec func(*trial) encoding.Codec
	tls         bool
	serverName  string

	// unserved says that the server may never hear of the call, and unfinished that the
	// call ends at a point that varies. Stats handlers are not compared at that end, or at either.
	// An unserved scenario without a handler also compares whether the method ran.
	unserved, unfinished bool
	// unlike is part of the lines of the server's stats that are known to differ.
	unlike string
	// http2Only is for what docs/grpc.md lists of Verbatim's own transports.
	http2Only bool
	// want is the call's code, so that a scenario cannot agree by failing everywhere.
	want codes.Code
}

var errDone = status.Error(codes.Code(99), "return nil without a reply")

// A trial is one scenario on one stack.
type trial struct {
	scenario
	kind                                     kind
	cc                                       grpc.ClientConnInterface
	port                                     string
	client, server, clientStats, serverStats journal
	served                                   chan struct{}
	code                                     codes.Code
}

func (j *journal) note(what string, values ...any) {
	for i, v := range values {
		switch v := v.(type) {
		case metadata.MD:
			values[i] = showMetadata(v)
		case error:
			values[i] = showError(v)
		}
	}
	j.add(strings.TrimSpace(what + " " + fmt.Sprintln(values...)))
}

func (j *journal) take() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// showMetadata leaves out what HTTP/2 adds by itself.
func showMetadata(md metadata.MD) string {
	if md == nil {
		return "nil"
	}
	md = md.Copy()
	maps.DeleteFunc(md, func(key string, values []string) bool {
		switch key {
		case ":authority", "content-type", "user-agent", "grpc-accept-encoding", "grpc-status-details-bin":
			return !slices.Contains(values, "forged")
		}
		return false
	})
	return fmt.Sprintf("%q", map[string][]string(md))
}

// showError has a status's text only if a scenario wrote it.
func showError(err error) string {
	s, ok := status.FromError(err)
	switch {
	case !ok:
		return err.Error()
	case strings.HasPrefix(s.Message(), "said"):
		return fmt.Sprintf("%v %q %d", s.Code(), s.Message(), len(s.Details()))
	}
	return s.Code().String()
}

func (tr *trial) showPeer(p *peer.Peer) string {
	if p == nil || p.Addr == nil {
		return "no peer"
	}
	isServer := func(a net.Addr) bool { return strings.HasSuffix(a.String(), ":"+tr.port) }
	shown := fmt.Sprintf("%T %v %T %v %T", p.Addr, isServer(p.Addr), p.LocalAddr, isServer(p.LocalAddr), p.AuthInfo)
	if auth, ok := p.AuthInfo.(credentials.TLSInfo); ok {
		shown += fmt.Sprint(" ", auth.SecurityLevel, len(auth.State.VerifiedChains), auth.State.ServerName, auth.SPIFFEID)
	}
	return shown
}

func (tr *trial) noteContext(j *journal, ctx context.Context) { //nolint:revive // the journal reads better first
	md, hasMetadata := metadata.FromIncomingContext(ctx)
	_, hasDeadline := ctx.Deadline()
	p, _ := peer.FromContext(ctx)
	method, _ := grpc.Method(ctx)
	j.note("context", md, hasMetadata, hasDeadline, tr.showPeer(p), method, ctx.Value(tagKey{}))
}

func (tr *trial) handle(ctx context.Context, s grpc.ServerStream) error {
	tr.noteContext(&tr.server, ctx)
	if tr.handler == nil {
		return nil
	}
	return tr.handler(tr, ctx, s)
}

func (tr *trial) service() *grpc.ServiceDesc {
	desc := &grpc.ServiceDesc{ServiceName: "diff.Service", HandlerType: (*any)(nil), Methods: []grpc.MethodDesc{{
		MethodName: unary.name,
		Handler: func(impl any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			req := new(text)
			if err := decode(req); err != nil {
				return nil, err
			}
			return intercept(ctx, req, &grpc.UnaryServerInfo{Server: impl, FullMethod: unary.method()},
				func(ctx context.Context, req any) (any, error) { return req, tr.handle(ctx, nil) })
		},
	}}}
	for _, k := range allKinds[1:] {
		desc.Streams = append(desc.Streams, grpc.StreamDesc{
			StreamName: k.name, ClientStreams: k.clientStreams, ServerStreams: k.serverStreams, Handler: tr.serveStream,
		})
	}
	return desc
}

func (tr *trial) serveStream(impl any, s grpc.ServerStream) error {
	req := new(text)
	err := s.RecvMsg(req)
	tr.server.note("request", impl, err)
	if err != nil {
		return err
	}
	if err := tr.handle(s.Context(), s); status.Code(err) == status.Code(errDone) {
		return nil
	} else if err != nil {
		return err
	}
	tr.server.note("end of requests", s.RecvMsg(new(text)))
	return s.SendMsg(req)
}

func (tr *trial) interceptUnary(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	tr.server.note("interceptor", *info, req.(*text).GetValue())
	return next(ctx, req)
}

func (tr *trial) interceptStream(impl any, s grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	tr.server.note("interceptor", impl, *info)
	return next(impl, typeWatcher{s, &tr.server})
}

type typeWatcher struct {
	grpc.ServerStream
	j *journal
}

func (s typeWatcher) SendMsg(m any) error {
	s.j.add(fmt.Sprintf("sends %T", m))
	return s.ServerStream.SendMsg(m)
}

func (s typeWatcher) RecvMsg(m any) error {
	s.j.add(fmt.Sprintf("receives %T", m))
	return s.ServerStream.RecvMsg(m)
}

// watch returns the scenario's call options with some that note all that they are told.
func (tr *trial) watch() []grpc.CallOption {
	header, trailer, server := metadata.Pairs("stale", "1"), metadata.Pairs("stale", "1"), new(peer.Peer)
	opts := []grpc.CallOption{grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(server), grpc.OnFinish(func(err error) {
		tr.code = status.Code(err)
		if tr.unfinished {
			tr.client.note("finished", err)
		} else {
			tr.client.note("finished", err, header, trailer, tr.showPeer(server))
		}
	})}
	if tr.options != nil {
		opts = append(opts, tr.options(tr)...)
	}
	return opts
}

func (tr *trial) call(ctx context.Context) {
	if tr.kind != unary {
		tr.stream(ctx, tr.kind, wrapperspb.String("hello"))
		return
	}
	reply := new(text)
	err := tr.cc.Invoke(ctx, unary.method(), wrapperspb.String("hello"), reply, tr.watch()...)
	tr.client.note("reply", reply.GetValue(), err)
}

// open starts a call of the trial's method, which the client takes to be of kind as.
func (tr *trial) open(ctx context.Context, as kind) grpc.ClientStream {
	s, err := tr.cc.NewStream(ctx, &grpc.StreamDesc{ClientStreams: as.clientStreams, ServerStreams: as.serverStreams}, tr.kind.method(), tr.watch()...)
	tr.client.note("opened", err)
	if err == nil {
		tr.noteContext(&tr.client, s.Context())
	}
	return s
}

func (tr *trial) stream(ctx context.Context, as kind, requests ...any) {
	s := tr.open(ctx, as)
	if s == nil {
		return
	}
	for _, req := range requests {
		if err := s.SendMsg(req); status.Code(err) != codes.OK && status.Code(err) != codes.Unknown { // io.EOF is a matter of timing
			tr.client.note("send", err)
		}
	}
	tr.client.note("closed", s.CloseSend())
	tr.drain(s)
}

func (tr *trial) drain(s grpc.ClientStream) {
	for err := error(nil); err == nil; {
		reply := new(text)
		err = s.RecvMsg(reply)
		if err == nil {
			tr.client.note("reply", reply.GetValue())
		} else {
			tr.client.note("end", err)
		}
	}
	if !tr.unfinished {
		header, err := s.Header()
		tr.client.note("metadata", header, err, s.Trailer())
	}
	tr.client.note("context", s.Context().Err())
}

type tagKey struct{}

// An eventLog is a stats handler.
type eventLog struct {
	statsJournal
	served chan<- struct{}
}

func (l eventLog) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	l.note("tag", info.FullMethodName, info.FailFast)
	return context.WithValue(ctx, tagKey{}, "tagged")
}

func (l eventLog) HandleRPC(ctx context.Context, event stats.RPCStats) {
	name := fmt.Sprintf("%T %v %v", event, event.IsClient(), ctx.Value(tagKey{}))
	switch e := event.(type) {
	case *stats.Begin:
		l.note(name, e.FailFast, e.IsClientStream, e.IsServerStream)
	case *stats.InHeader:
		l.note(name, e.FullMethod, e.Header, e.RemoteAddr != nil)
	case *stats.OutHeader:
		l.note(name, e.FullMethod, sendable(e.Header), e.RemoteAddr != nil)
	case *stats.InPayload:
		l.note(name, fmt.Sprintf("%T", e.Payload), e.Length)
	case *stats.OutPayload:
		l.note(name, fmt.Sprintf("%T", e.Payload), e.Length)
	case *stats.InTrailer:
		l.note(name, e.Trailer)
	case *stats.OutTrailer:
		l.note(name, sendable(e.Trailer))
	case *stats.End:
		l.note(name, e.Error)
		if l.served != nil {
			l.served <- struct{}{}
		}
	}
}

// sendable leaves out reserved keys, which gRPC reports though it does not send them.
func sendable(md metadata.MD) metadata.MD {
	md = md.Copy()
	maps.DeleteFunc(md, func(key string, _ []string) bool { return key != "kept" && reserved[key] != nil })
	return md
}

// A stack serves a trial on l, and connects to it.
type stack func(t *testing.T, tr *trial, l net.Listener, clientTLS, serverTLS *tls.Config) grpc.ClientConnInterface

func (tr *trial) target() string { return "localhost:" + tr.port }

func (tr *trial) grpcOptions() []grpc.ServerOption {
	opts := []grpc.ServerOption{
		grpc.UnaryInterceptor(tr.interceptUnary), grpc.StreamInterceptor(tr.interceptStream),
		grpc.StatsHandler(eventLog{statsJournal{&tr.serverStats}, tr.served}),
	}
	if tr.serverCodec != nil {
		opts = append(opts, grpc.ForceServerCodec(tr.serverCodec(tr)))
	}
	return opts
}

func (tr *trial) verbatimOptions() []interop.ServerOption {
	opts := []interop.ServerOption{
		interop.UnaryServerInterceptors(tr.interceptUnary), interop.StreamServerInterceptors(tr.interceptStream),
		interop.StatsHandler(eventLog{statsJournal{&tr.serverStats}, tr.served}),
	}
	if tr.serverCodec != nil {
		opts = append(opts, interop.ForceServerCodec(tr.serverCodec(tr)))
	}
	return opts
}

func (tr *trial) verbatimServer(serverTLS *tls.Config, opts ...interop.ServerOption) *rpc.Server {
	serve := []rpc.ServerOption{quiet, rpc.BorrowRequests()}
	if serverTLS != nil {
		serve = append(serve, rpc.TLS(serverTLS))
	}
	srv := rpc.NewServer(serve...)
	interop.Registrar(srv, opts...).RegisterService(tr.service(), "the service")
	return srv
}

func (tr *trial) stockClient(t *testing.T, server *grpc.Server, l net.Listener, clientTLS *tls.Config) grpc.ClientConnInterface {
	go server.Serve(l) //nolint:errcheck // calls fail if it does
	t.Cleanup(server.Stop)
	security := insecure.NewCredentials()
	if clientTLS != nil {
		security = credentials.NewTLS(clientTLS)
	}
	opts := []grpc.DialOption{
		grpc.WithTransportCredentials(security), grpc.WithNoProxy(), grpc.WithDefaultCallOptions(tr.defaults...),
		grpc.WithStatsHandler(eventLog{statsJournal{&tr.clientStats}, nil}),
	}
	for _, creds := range tr.credentials {
		opts = append(opts, grpc.WithPerRPCCredentials(creds))
	}
	cc := must(grpc.NewClient("passthrough:///"+tr.target(), opts...))
	t.Cleanup(func() { _ = cc.Close() })
	return cc
}

func onGRPC(t *testing.T, tr *trial, l net.Listener, clientTLS, serverTLS *tls.Config) grpc.ClientConnInterface {
	opts := tr.grpcOptions()
	if serverTLS != nil {
		opts = append(opts, grpc.Creds(credentials.NewTLS(serverTLS)))
	}
	server := grpc.NewServer(opts...)
	server.RegisterService(tr.service(), "the service")
	return tr.stockClient(t, server, l, clientTLS)
}

func onVerbatim(t *testing.T, tr *trial, l net.Listener, clientTLS, serverTLS *tls.Config) grpc.ClientConnInterface {
	srv := tr.verbatimServer(serverTLS, tr.verbatimOptions()...)
	go srv.Serve(l) //nolint:errcheck // calls fail if it does
	t.Cleanup(func() { _ = srv.Close() })
	var dial []rpc.DialOption
	if clientTLS != nil {
		dial = append(dial, rpc.TLS(clientTLS))
	}
	conn := must(rpc.Dial(bounded(t), "tcp://"+tr.target(), dial...))
	t.Cleanup(func() { _ = conn.Close() })
	opts := []interop.ClientOption{interop.DefaultCallOptions(tr.defaults...), interop.StatsHandler(eventLog{statsJournal{&tr.clientStats}, nil})}
	for _, creds := range tr.credentials {
		opts = append(opts, interop.PerRPCCredentials(creds))
	}
	return interop.ClientConn(conn, opts...)
}

var stacks = map[string]stack{
	"verbatim": onVerbatim,
	"http2": func(t *testing.T, tr *trial, l net.Listener, clientTLS, serverTLS *tls.Config) grpc.ClientConnInterface {
		return tr.stockClient(t, interop.NewGRPCServer(tr.verbatimServer(serverTLS), tr.grpcOptions()...), l, clientTLS)
	},
	"http2 with the registrar's options": func(t *testing.T, tr *trial, l net.Listener, clientTLS, serverTLS *tls.Config) grpc.ClientConnInterface {
		return tr.stockClient(t, interop.NewGRPCServer(tr.verbatimServer(serverTLS, tr.verbatimOptions()...)), l, clientTLS)
	},
}

// observe returns all that a scenario's two ends saw on a stack.
func observe(t *testing.T, s scenario, k kind, on stack) (seen []string, code codes.Code) {
	tr, l := &trial{scenario: s, kind: k, served: make(chan struct{}, 1)}, listen()
	_, tr.port, _ = net.SplitHostPort(l.Addr().String())
	var clientTLS, serverTLS *tls.Config
	if s.tls {
		clientTLS, serverTLS = certs.New().Mutual()
		clientTLS.ServerName = s.serverName
	}
	tr.cc = on(t, tr, l, clientTLS, serverTLS)
	// The caller is itself a handler, and its client is no peer of this call.
	ctx := peer.NewContext(bounded(t), &peer.Peer{Addr: &net.UnixAddr{}})
	if s.outgoing != nil {
		ctx = metadata.NewOutgoingContext(ctx, s.outgoing)
	}
	if s.client != nil {
		s.client(tr, ctx)
	} else {
		tr.call(ctx)
	}
	add := func(who string, entries []string) {
		for _, entry := range entries {
			seen = append(seen, who+": "+strings.ReplaceAll(entry, tr.port, "PORT"))
		}
	}
	add("client", tr.client.take())
	if !s.unfinished {
		add("client's stats", slices.Sorted(slices.Values(tr.clientStats.take()))) // gRPC reports from two goroutines
	}
	if s.unserved && s.handler == nil {
		seen = append(seen, fmt.Sprint("the handler ran: ", slices.ContainsFunc(tr.server.take(), func(e string) bool { return strings.HasPrefix(e, "context") })))
	}
	if !s.unserved {
		await(t, tr.served)
		add("server", tr.server.take())
		if !s.unfinished {
			add("server's stats", slices.DeleteFunc(tr.serverStats.take(), func(e string) bool { return s.unlike != "" && strings.Contains(e, s.unlike) }))
		}
	}
	return seen, tr.code
}

func TestSameAsGRPC(t *testing.T) {
	t.Parallel()
	for _, s := range slices.Concat(metadataScenarios, statusScenarios, credentialScenarios, optionScenarios) {
		if s.kinds == nil {
			s.kinds = allKinds
		}
		for _, k := range s.kinds {
			t.Run(s.name+"/"+k.name, func(t *testing.T) {
				want, code := observe(t, s, k, onGRPC)
				if code != s.want {
					t.Errorf("grpc-go gave %v, and the scenario expects %v", code, s.want)
				}
				for name, on := range stacks {
					if s.http2Only && name == "verbatim" {
						continue
					}
					got, _ := observe(t, s, k, on)
					wantSame(t, name, got, want)
				}
			})
		}
	}
}

func wantSame(t *testing.T, name string, got, want []string) {
	t.Helper()
	if slices.Equal(got, want) {
		return
	}
	only := func(a, b []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(a), func(entry string) bool { return slices.Contains(b, entry) }), "\n\t")
	}
	extra, missing := only(got, want), only(want, got)
	if extra+missing == "" { // the order differs
		extra, missing = only(got, nil), only(want, nil)
	}
	t.Errorf("%s saw\n\t%s\nwhere grpc-go saw\n\t%s", name, extra, missing)
}
