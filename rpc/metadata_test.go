package rpc_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

func wantMetadata(t *testing.T, what string, got, want metadata.MD) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the %s is %.100q, want %.100q", what, got, want)
	}
}

func TestMetadata(t *testing.T) {
	sent := metadata.Pairs("User", "a", "user", "b", "empty", "", "key-bin", "\x00\xff\n", "long-bin", string(pattern(1, 20*kib)))
	extra := metadata.Pairs("user", "c")
	overAll(t, func(t *testing.T, transport string, call kind) {
		for _, code := range []codes.Code{codes.OK, codes.Aborted} {
			c := dial(serve(t, everyKind(func(ctx context.Context) error {
				if md, _ := metadata.FromIncomingContext(ctx); len(md) > 0 {
					derived := context.WithValue(ctx, testKey{}, 1)
					if err := errors.Join(rpc.SetHeader(ctx, md), rpc.SetTrailer(ctx, md), rpc.SetTrailer(derived, extra)); err != nil {
						return err
					}
				}
				return status.Error(code, "")
			})), transport)
			var header, trailer metadata.MD
			wantCode(t, call(metadata.NewOutgoingContext(bounded(t), sent), c, nil, rpc.Header(&header), rpc.Trailer(&trailer)), code, "")
			wantMetadata(t, "header", header, sent)
			wantMetadata(t, "trailer", trailer, metadata.Join(sent, extra))

			wantCode(t, call(bounded(t), c, nil, rpc.Header(&header), rpc.Trailer(&trailer)), code, "")
			wantMetadata(t, "next call's metadata", metadata.Join(header, trailer), metadata.MD{})
		}
	})
}

func TestStreamHeaderComesEarly(t *testing.T) {
	header, trailer := metadata.Pairs("h", "1"), metadata.Pairs("t", "2")
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{chat: func(ctx context.Context, in receiver, _ sender) error {
			err := rpc.SendHeader(ctx, header)
			wantCode(t, rpc.SetHeader(ctx, header), codes.Internal, "has been sent")
			return errors.Join(err, forEach(in.Recv, discard), rpc.SetTrailer(ctx, trailer))
		}}), transport)
		chat := must(c.Chat(bounded(t)))
		wantMetadata(t, "header", must(chat.Header()), header)
		check(t, chat.CloseSend())
		wantSequence(t, chat.Recv, 0, nil)
		wantMetadata(t, "trailer", chat.Trailer(), trailer)
	})
}

func TestHeaderWaitEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	chat := must(dial(serve(t, notes{}), "tcp").Chat(ctx))
	go cancel()
	_, err := chat.Header()
	wantCode(t, err, codes.Canceled, "")
}

func TestMisplacedMetadata(t *testing.T) {
	huge := metadata.Pairs("k", strings.Repeat("x", 64*kib))
	kept := make(chan context.Context, 1)
	c := dial(serve(t, everyKind(func(ctx context.Context) error { kept <- ctx; return rpc.SetTrailer(ctx, huge) })), "tcp")
	for _, call := range kinds {
		wantCode(t, call(metadata.NewOutgoingContext(bounded(t), huge), c, nil), codes.ResourceExhausted, "metadata")
		wantCode(t, call(bounded(t), c, nil), codes.ResourceExhausted, "metadata")
		wantCode(t, rpc.SetTrailer(<-kept, nil), codes.Canceled, "has returned")
	}
	wantCode(t, rpc.SendHeader(t.Context(), nil), codes.Internal, "not a handler's")
}
