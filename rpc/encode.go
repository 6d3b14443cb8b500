package rpc

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
)

// encode makes a message for a peer with these limits. It has a body if h says so, and a method if
// it is a request. A nil h stands for a body alone, which spares most of a stream's messages the
// work on a header.
func encode(h *header, method string, codec Codec, body any, peer transports.Limits) (m *core.Message, err error) {
	m = core.NewMessage()
	if h == nil || h.hasBody {
		err = encodeBody(m, codec, body, peer)
	}
	if h == nil && m.Size > core.InlineLimit {
		h = &header{hasBody: true} // for what precedes its payloads
	}
	if err == nil && h != nil {
		err = encodeHeader(m, h, method, peer)
	}
	if err != nil {
		m.Free()
		return nil, err
	}
	return m, nil
}

func encodeBody(m *core.Message, codec Codec, body any, peer transports.Limits) error {
	err := codec.Encode(Output{m}, body)
	switch {
	case err != nil:
		return codecError(err, codes.Internal, "encode the message")
	case m.Size > peer.MaxMessage:
		return tooLarge(m.Size, peer.MaxMessage)
	}
	return nil
}

func encodeHeader(m *core.Message, h *header, method string, peer transports.Limits) error {
	if h.metadata != nil || h.trailer != nil || h.prefix != nil {
		if err := h.checkMetadata(method != "", peer); err != nil {
			return err
		}
	}
	if m.Size > core.InlineLimit {
		cutPayloads(m, h)
	}
	m.Header = h.append(m.Header[:0], method)
	most := core.MaxHeader(peer, method != "")
	switch {
	case len(m.Header) <= most:
	case h.status == nil:
		return errorf(codes.ResourceExhausted, "the method's name has %d bytes, which is too many", len(method))
	default:
		h.status = status.Newf(h.status.Code(), "(without its details, which exceed %d bytes) %s", most, h.status.Message())
		m.Header = h.append(m.Header[:0], method)
	}
	return nil
}

func (h *header) checkMetadata(isRequest bool, peer transports.Limits) error {
	if isRequest {
		if err := h.checkRequest(); err != nil {
			return err
		}
	}
	if size := metadataSize(h.metadata) + metadataSize(h.trailer); size > peer.MaxMetadata {
		return errorf(codes.ResourceExhausted, "metadata of %d bytes exceeds the receiver's limit of %d; raise rpc.MaxMetadataSize there", size, peer.MaxMetadata)
	}
	return nil
}

// encodeFailure makes a server's last message, with only a status.
func encodeFailure(err error, refused bool) *core.Message {
	m := core.NewMessage()
	s := statusOf(err)
	m.Header = (&header{status: status.New(s.Code(), s.Message()), refused: refused}).append(m.Header, "")
	return m
}
