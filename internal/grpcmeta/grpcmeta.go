// Package grpcmeta has gRPC's rules for metadata and peers. Every transport follows them, so
// that a call has the same result over each, HTTP/2 included.
package grpcmeta

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// These reserved keys reach a handler, but only interop's call options set them.
const (
	Authority   = ":authority"
	ContentType = "content-type"
)

// Reserved reports whether a lower-case key is gRPC's own. Such a key is dropped from
// what a user sends, so that incoming metadata can be passed on as it is.
func Reserved(key string) bool {
	switch key {
	case ContentType, "user-agent", "te", "grpc-message-type", "grpc-encoding", "grpc-message", "grpc-status", "grpc-timeout":
		return true
	}
	return strings.HasPrefix(key, ":")
}

// Normalize returns md with its keys in lower case, and without those that are
// reserved. It leaves md as it is, and returns it if nothing has to change.
func Normalize(md metadata.MD) metadata.MD {
	normal := true
	for key := range md {
		normal = normal && !Reserved(key) && key == strings.ToLower(key)
	}
	if normal {
		return md
	}
	out := make(metadata.MD, len(md))
	for _, key := range slices.Sorted(maps.Keys(md)) {
		if lower := strings.ToLower(key); !Reserved(lower) {
			out[lower] = append(out[lower], md[key]...)
		}
	}
	return out
}

// Outgoing normalizes md, and refuses what gRPC does not let a user send.
func Outgoing(md metadata.MD) (metadata.MD, error) {
	md = Normalize(md)
	if err := check(md, "-_.", func(c byte) bool { return ' ' <= c && c <= '~' }); err != nil {
		return nil, err
	}
	return md, nil
}

// CheckReceived refuses what HTTP/2 could not have carried, such as a line break. That
// is less strict than Outgoing, since grpc.SetHeader and grpc.SetTrailer check nothing.
func CheckReceived(md metadata.MD) error {
	return check(md, "-_.!#$%&'*+^`|~", func(c byte) bool { return c >= ' ' && c != 0x7f || c == '\t' })
}

// check quotes no value in its errors, since one may be a secret.
func check(md metadata.MD, punctuation string, isText func(byte) bool) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && !strings.ContainsRune(punctuation, r)
	}
	for key, values := range md {
		if key == "" || key != Authority && strings.ContainsFunc(key, illegal) {
			return status.Errorf(codes.Internal, "the metadata key %.100q is not valid; use letters, digits, '-', '_' and '.'", key)
		}
		if strings.HasSuffix(key, "-bin") {
			continue
		}
		for _, value := range values {
			for i := range len(value) {
				if !isText(value[i]) {
					return status.Errorf(codes.Internal, "the metadata key %.100q has a value that is not printable ASCII; end the key with -bin", key)
				}
			}
		}
	}
	return nil
}
