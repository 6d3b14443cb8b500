package rpc_test

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

func TestAnUploadsReplyIsFinishedWithAsItsHandlerReturns(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		for _, size := range []int{512, 16 * kib, 256 * kib, 2 * mib} {
			buffer := make([]byte, size)
			fill := func(id uint64) *note {
				copy(buffer, pattern(id, size))
				return &note{Data: buffer}
			}
			srv := serve(t, notes{
				upload: func(_ context.Context, in receiver) (*note, error) {
					return fill(must(in.Recv()).Id()), nil
				},
			}, rpc.InterceptServerStreams(func(ctx context.Context, _ *rpc.Method, s rpc.ServerStream, next rpc.StreamServerNext) error {
				defer clear(buffer)
				return next(ctx, s)
			}))
			c := dial(srv, transport)
			s := must(c.Upload(bounded(t)))
			check(t, s.Send(&note{Id: 1}))
			if !bytes.Equal(must(s.CloseAndRecv()).Data(), pattern(1, size)) {
				t.Errorf("an upload's reply of %d bytes was read after its handler had returned", size)
			}
		}
	})
}

func TestAStatusIsCutBetweenCharacters(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("語", 6000):       strings.Repeat("語", 16*kib/3),
		"a" + strings.Repeat("😀", 5000): "a" + strings.Repeat("😀", 16*kib/4-1),
		"bad \xff\xfe bytes":            "bad \ufffd\ufffd bytes",
	} {
		srv := serve(t, everyKind(func(context.Context) error { return status.Error(codes.NotFound, text) }))
		_, err := dial(srv, "tcp").Unary(bounded(t), nil)
		if s := status.Convert(err); s.Code() != codes.NotFound || s.Message() != want || !utf8.ValidString(s.Message()) {
			t.Errorf("got %v with %d bytes, want %d", s.Code(), len(s.Message()), len(want))
		}
	}
}
