package rpc

import (
	"cmp"
	"encoding/binary"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
)

// A header is this layer's part of a message: a byte of flags, and then the
// fields that those announce, in the flags' order. That of a plain body is empty. See docs/wire.md.
type header struct {
	hasBody bool
	// refused, with a status, says that no handler or interceptor saw the call.
	refused bool

	method            []byte
	timeout           time.Duration
	metadata, trailer metadata.MD
	status            *status.Status // nil for OK
	// prefix is sent before a request's metadata, and may have keys that are dropped from that.
	prefix metadata.MD
	// head is the FlatBuffer without its large payloads, if the message's own body is only those.
	// It is sent from headPieces, which have headSize bytes.
	head       []byte
	headPieces [][]byte
	headSize   int
}

const (
	flagBody = 1 << iota
	flagMethod
	flagTimeout
	flagMetadata
	flagTrailer
	flagStatus
	flagRefused
)

// Tagged fields follow those that flags announce.
const tagHead = 1

// maxStatusText leaves room in a header for the rest, whatever an error says.
const maxStatusText = 16 << 10

var errHeader = errors.New("a message's header is malformed, or has more metadata than this end said that it takes")

// append encodes h, with method in place of h.method.
func (h *header) append(b []byte, method string) []byte {
	flags := flagIf(h.hasBody, flagBody) | flagIf(h.refused, flagRefused) |
		flagIf(method != "", flagMethod) | flagIf(h.timeout > 0, flagTimeout) | flagIf(h.status != nil, flagStatus) |
		flagIf(h.metadata != nil, flagMetadata) | flagIf(len(h.trailer) > 0, flagTrailer)
	if flags == flagBody && h.headSize == 0 {
		return b
	}
	b = append(b, flags)
	if flags&flagMethod != 0 {
		b = appendString(b, method)
	}
	if flags&flagTimeout != 0 {
		b = binary.AppendUvarint(b, uint64(h.timeout))
	}
	if flags&flagMetadata != 0 {
		b = appendMetadata(b, h.metadata)
	}
	if flags&flagTrailer != 0 {
		b = appendMetadata(b, h.trailer)
	}
	if flags&flagStatus != 0 {
		b = binary.AppendUvarint(b, uint64(h.status.Code()))
		b = appendString(b, statusText(h.status.Message()))
		details, _ := proto.Marshal(&spb.Status{Details: h.status.Proto().GetDetails()}) // they are already encoded
		b = appendString(b, string(details))
	}
	if h.headSize > 0 {
		b = binary.AppendUvarint(append(b, tagHead), uint64(h.headSize))
		for _, piece := range h.headPieces {
			b = append(b, piece...)
		}
	}
	return b
}

// statusText makes text valid UTF-8, as that of a status must be, and at most maxStatusText bytes.
func statusText(text string) string {
	text = string([]rune(text[:min(len(text), maxStatusText+utf8.UTFMax)]))
	if len(text) > maxStatusText {
		return strings.ToValidUTF8(text[:maxStatusText], "")
	}
	return text
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendMetadata(b []byte, md metadata.MD) []byte {
	pairs := 0
	for _, values := range md {
		pairs += len(values)
	}
	b = binary.AppendUvarint(b, uint64(pairs))
	for key, values := range md {
		for _, value := range values {
			b = appendString(appendString(b, strings.ToLower(key)), value)
		}
	}
	return b
}

// parse decodes b. Only h.method and h.head point into it. Fields with unknown
// tags are ignored, so that a later release can add some.
func (h *header) parse(b []byte, maxMetadata int) error {
	if len(b) == 0 {
		h.hasBody = true
		return nil
	}
	flags, r := b[0], headerReader{rest: b[1:], room: maxMetadata}
	h.hasBody, h.refused = flags&flagBody != 0, flags&flagRefused != 0
	if flags&flagMethod != 0 {
		h.method = r.bytes()
	}
	if flags&flagTimeout != 0 {
		h.timeout = time.Duration(min(r.number(), 1<<62))
	}
	if flags&flagMetadata != 0 {
		h.metadata = r.metadata()
	}
	if flags&flagTrailer != 0 {
		h.trailer = r.metadata()
	}
	if flags&flagStatus != 0 {
		code, text, s := codes.Code(r.number()), r.bytes(), new(spb.Status)
		if proto.Unmarshal(r.bytes(), s) != nil || code == codes.OK {
			return errHeader
		}
		h.status = status.FromProto(&spb.Status{Code: int32(code), Message: statusText(string(text)), Details: s.GetDetails()})
	}
	for len(r.rest) > 0 {
		if tag, value := r.number(), r.bytes(); tag == tagHead {
			h.head = value
		}
	}
	if r.failed {
		return errHeader
	}
	return nil
}

// receive is parse for a peer's header, whose metadata must follow gRPC's rules.
func (h *header) receive(b []byte, maxMetadata int) error {
	if err := h.parse(b, maxMetadata); err != nil || h.metadata == nil && h.trailer == nil {
		return err
	}
	return cmp.Or(grpcmeta.CheckReceived(h.metadata), grpcmeta.CheckReceived(h.trailer))
}

// failure is the error of a call whose last header has a status.
func (h *header) failure() error {
	if h.refused {
		return &unexecuted{error: h.status.Err(), busy: h.status.Code() == codes.ResourceExhausted}
	}
	return h.status.Err()
}

// A headerReader gives zero values once it has failed.
type headerReader struct {
	rest   []byte
	failed bool
	// room is what is left of the limit on metadata.
	room int
}

func (r *headerReader) number() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.failed = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *headerReader) bytes() []byte {
	n := r.number()
	if n > uint64(len(r.rest)) {
		r.rest, r.failed = nil, true
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *headerReader) metadata() metadata.MD {
	md := metadata.MD{}
	for pairs := r.number(); pairs > 0 && !r.failed; pairs-- {
		key := strings.ToLower(string(r.bytes())) // as package metadata expects
		value := string(r.bytes())
		md[key] = append(md[key], value)
		r.room -= len(key) + len(value) + pairCost
		r.failed = r.failed || r.room < 0
	}
	return md
}
