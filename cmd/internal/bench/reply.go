package bench

import (
	"bytes"
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echopb"
)

// reply is the answer of a server that cannot be asked for a size.
var reply = make([]byte, DefaultReplySize)

func checkReply(got []byte) error { return checkSize(got, DefaultReplySize) }

func checkSize(got []byte, want int) error {
	if len(got) != want {
		return fmt.Errorf("the reply has %d bytes, not %d", len(got), want)
	}
	return nil
}

// replies keeps the reply of the size that was last asked for, so that handlers do no
// work of their own, and one server answers any workload.
type replies struct {
	limit int
	last  atomic.Pointer[sizedReply]
}

// A sizedReply is the same bytes in both formats.
type sizedReply struct {
	table echo.Payload
	proto echopb.Payload
}

func (r *replies) ofSize(size uint32) (*sizedReply, error) {
	if last := r.last.Load(); last != nil && len(last.table.Data) == int(size) {
		return last, nil
	}
	if int64(size) > int64(r.limit) {
		return nil, status.Errorf(codes.ResourceExhausted, "a reply of %d bytes is over this server's limit; start it with that --reply-size", size)
	}
	data := bytes.Repeat([]byte{1}, int(size)) // untouched memory would be one page of zeros that stays in the cache
	made := &sizedReply{echo.Payload{Data: data}, echopb.Payload{Data: data}}
	r.last.Store(made)
	return made, nil
}
