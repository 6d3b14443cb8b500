package rpc

import (
	"context"
	"reflect"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
)

// SetHeader adds to the metadata that goes with the call's first reply.
//
// As in gRPC, a key has only letters, digits, '-', '_' and '.', and a value is printable
// ASCII unless its key ends with "-bin". Anything else is refused with Internal. Keys are
// made lower case. Those that gRPC reserves are dropped: any that starts with ":", and
// content-type, user-agent, te, grpc-encoding, grpc-message, grpc-message-type,
// grpc-status and grpc-timeout. The same rules hold for a request's metadata.
func SetHeader(ctx context.Context, md metadata.MD) error {
	return setMetadata(ctx, md, ReplyMetadata.SetHeader)
}

// SendHeader is SetHeader, after which the header cannot change. On a streaming call it
// sends the header at once.
func SendHeader(ctx context.Context, md metadata.MD) error {
	return setMetadata(ctx, md, ReplyMetadata.SendHeader)
}

// SetTrailer adds to the metadata that goes with the call's status. It has the rules of
// [SetHeader].
func SetTrailer(ctx context.Context, md metadata.MD) error {
	return setMetadata(ctx, md, ReplyMetadata.SetTrailer)
}

func setMetadata(ctx context.Context, md metadata.MD, set func(ReplyMetadata, metadata.MD) error) error {
	md, err := grpcmeta.Outgoing(md)
	if err != nil {
		return err
	}
	call := callOf(ctx)
	if call == nil {
		return errorf(codes.Internal, "the context is not a handler's")
	}
	if hosted := call.state().hosted; hosted != nil {
		return set(hosted.metadata, md)
	}
	return set(transportStream{call}, md)
}

// A transportStream is a call's grpc.ServerTransportStream, through which grpc.SetHeader
// and its like work. As gRPC's own does, it leaves it to the client to refuse metadata.
type transportStream struct{ call *callContext }

// isTransportStreamKey knows the context key by name. Importing package grpc would link
// its HTTP/2 stack into every program, and add handlers to http.DefaultServeMux.
func isTransportStreamKey(key any) bool {
	t := reflect.TypeOf(key)
	return t != nil && t.Name() == "streamKey" && t.PkgPath() == "google.golang.org/grpc"
}

func (s transportStream) Method() string { return s.call.method.Name }

func (s transportStream) SetHeader(md metadata.MD) error { return s.addHeader(md, false) }

func (s transportStream) SendHeader(md metadata.MD) error {
	if err := s.addHeader(md, true); err != nil {
		return err
	}
	state := s.call.state()
	state.mu.Lock()
	stream := state.stream
	state.mu.Unlock()
	if stream != nil {
		return stream.sendHeader()
	}
	return nil
}

func (s transportStream) addHeader(md metadata.MD, final bool) error {
	return s.change(func(state *callState) error {
		if state.headerFinal {
			return errorf(codes.Internal, "the header has been sent; set it before the first reply, or use SetTrailer")
		}
		// A header that is not nil is sent, even if it is empty and the call fails.
		if final || len(md) > 0 {
			state.header, state.headerFinal = metadata.Join(state.header, grpcmeta.Normalize(md)), final
		}
		return nil
	})
}

func (s transportStream) SetTrailer(md metadata.MD) error {
	return s.change(func(state *callState) error {
		state.trailer = metadata.Join(state.trailer, grpcmeta.Normalize(md))
		return nil
	})
}

func (s transportStream) change(f func(*callState) error) error {
	state := s.call.state()
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.returned {
		return errCallEnded
	}
	return f(state)
}

// Header and Trailer return what has been set, as on gRPC's transport stream.
func (s transportStream) Header() (metadata.MD, error) {
	state := s.call.state()
	state.mu.Lock()
	defer state.mu.Unlock()
	return state.header.Copy(), nil
}

func (s transportStream) Trailer() metadata.MD {
	state := s.call.state()
	state.mu.Lock()
	defer state.mu.Unlock()
	return state.trailer.Copy()
}

// unsentHeader returns the header for the next message to carry, under mu.
func (s *callState) unsentHeader() metadata.MD {
	if s.headerSent {
		return nil
	}
	return s.header
}

// checkRequest applies gRPC's rules to the metadata that opens a call.
func (h *header) checkRequest() (err error) {
	h.metadata, err = grpcmeta.Outgoing(h.metadata)
	if err != nil || h.prefix == nil {
		return err
	}
	h.metadata = metadata.Join(h.prefix, h.metadata)
	return grpcmeta.CheckReceived(h.prefix)
}

// orEmpty is for metadata that the server has sent. Nil says that it has not.
func orEmpty(md metadata.MD) metadata.MD {
	if md == nil {
		return metadata.MD{}
	}
	return md
}

// pairCost is what a pair of metadata counts beyond its bytes, as in HTTP/2.
const pairCost = 32

func metadataSize(md metadata.MD) (size int) {
	for key, values := range md {
		for _, value := range values {
			size += len(key) + len(value) + pairCost
		}
	}
	return size
}
