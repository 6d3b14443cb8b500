package grpcmeta

import (
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/metadata"
)

// FuzzMetadata checks that only what HTTP/2 could carry is received, and that whatever may be sent is.
func FuzzMetadata(f *testing.F) {
	for _, pair := range [][2]string{{"Key", "value"}, {"k-bin", "\x00\n"}, {":authority", "a"}, {"grpc-status", "0"}, {"k", "a\r\nb"}, {"\u212a", "\t"}} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		md := metadata.MD{key: {value}}
		valid := (key == Authority || httpguts.ValidHeaderFieldName(key) && key == strings.ToLower(key)) &&
			(strings.HasSuffix(key, "-bin") || httpguts.ValidHeaderFieldValue(value))
		if err := CheckReceived(md); (err == nil) != valid {
			t.Errorf("valid in HTTP/2: %v, and the error is %v", valid, err)
		}
		sent, _ := Outgoing(md)
		for key := range sent {
			if err := CheckReceived(sent); err != nil || Reserved(key) {
				t.Errorf("%q was sent, and is received with %v", sent, err)
			}
		}
	})
}
