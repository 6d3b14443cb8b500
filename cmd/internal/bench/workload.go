package bench

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A Workload is what the callers do.
type Workload struct {
	// Size is that of a request, or of a stream's message.
	Size      int `json:"size"`
	ReplySize int `json:"reply_size"`
	Callers   int `json:"callers"`
	// Async keeps all callers' calls in flight from one goroutine for each connection.
	// grpc-go has no such client, and so has a goroutine for each caller.
	Async bool `json:"async,omitempty"`
	// Stream has each caller read a stream from the server, whose messages count as calls.
	Stream bool `json:"stream,omitempty"`
	// Protobuf has Verbatim run the code that grpc-go always runs.
	Protobuf bool `json:"protobuf,omitempty"`
	// Deadline gives each call a context of its own, with a timeout.
	Deadline bool `json:"deadline,omitempty"`
	// Rate, if not 0, is how many calls are due each second.
	Rate int `json:"rate,omitempty"`
	// Remote replaces each call by a read or a write of Blocks scattered blocks, or of one if that
	// is 0. Their arenas are made by rpc.NewArena or, with Heap, of Go's memory.
	Remote Remote `json:"remote,omitempty"`
	Blocks int    `json:"blocks,omitempty"`
	Heap   bool   `json:"heap,omitempty"`
	// Borrow and Beside apply to Verbatim's transports.
	Borrow bool   `json:"borrow,omitempty"`
	Beside Beside `json:"beside,omitempty"`
}

func calls(size, callers int) Workload {
	return Workload{Size: size, ReplySize: DefaultReplySize, Callers: callers}
}

// plain is the workload that a peer can run in w's place.
func (w Workload) plain() Workload {
	w.Borrow, w.Beside, w.Heap = false, "", false
	if w.Remote != "" {
		w.Remote, w.Size, w.Blocks = Read, w.payloadSize(), 0
	}
	return w
}

// basic reports whether w has nothing but a size, callers and a rate, and what plain drops.
func (w Workload) basic() bool {
	w = w.plain()
	w.Rate, w.Remote = 0, ""
	return w == calls(w.Size, w.Callers)
}

// payloadSize is the bytes of a call that count as throughput.
func (w Workload) payloadSize() int {
	if w.ReplySize > DefaultReplySize {
		return max(w.Size, w.ReplySize)
	}
	return w.Size * max(w.Blocks, 1)
}

func (w Workload) check() error {
	switch {
	case w.Size < 0 || w.Size > 1<<30:
		return errors.New("--size must be from 0 to 1GiB")
	case w.ReplySize < 0 || w.ReplySize > 1<<30:
		return errors.New("--reply-size must be from 0 to 1GiB")
	case w.Callers < 1 || w.Callers > 10000:
		return errors.New("--callers must be from 1 to 10000")
	case w.Rate < 0 || w.Rate > 1e9:
		return errors.New("--rate must be from 1 to 1000000000 calls a second")
	case w.Beside != "" && loads[w.Beside] == nil:
		return fmt.Errorf("--beside must be %s, %s or %s, not %q", Stream, Download, Sleepers, w.Beside)
	case w.Stream && w.ReplySize != DefaultReplySize:
		return errors.New("--stream takes the size of its messages from --size, and takes no --reply-size")
	case w.Stream && (w.Async || w.Deadline || w.Rate > 0):
		return errors.New("--async, --deadline and --rate apply to calls, not to --stream")
	case w.Async && w.Protobuf:
		return errors.New("gRPC's stubs have no async client, so --protobuf takes no --async")
	case w.Async && w.Rate > 0:
		return errors.New("--async starts a call as soon as one ends, and so takes no --rate")
	}
	return w.checkRemote()
}

func (w Workload) checkRemote() error {
	switch {
	case w.Remote == "" && (w.Blocks != 0 || w.Heap):
		return errors.New("--blocks and --heap need --remote")
	case w.Remote == "":
	case w.Remote != Read && w.Remote != Write:
		return fmt.Errorf("--remote must be %s or %s, not %q", Read, Write, w.Remote)
	case w.Async || w.Stream || w.Protobuf || w.Borrow || w.ReplySize != DefaultReplySize:
		return errors.New("--async, --stream, --protobuf, --borrow and --reply-size apply to calls, not to --remote")
	case w.Blocks < 0 || w.Blocks > 1<<20 || w.Size == 0 || w.payloadSize() > 1<<30:
		return errors.New("with --remote, --size times --blocks must be from 1 byte to 1GiB")
	}
	return nil
}

// variants are what w has beside its size and its callers.
func (w Workload) variants() (words []string) {
	for _, v := range []struct {
		set  bool
		word string
	}{
		{w.ReplySize != DefaultReplySize, formatSize(w.ReplySize) + " replies"},
		{w.Remote != "", "remote " + string(w.Remote)},
		{w.Blocks > 1, "in batches of " + strconv.Itoa(w.Blocks)},
		{w.Heap, "heap"},
		{w.Async, "async"},
		{w.Protobuf && !w.Stream, "protobuf"},
		{w.Protobuf && w.Stream, "protobuf stream"},
		{!w.Protobuf && w.Stream, "stream"},
		{w.Deadline, "with deadlines"},
		{w.Rate > 0, "at " + strconv.Itoa(w.Rate) + "/s"},
		{w.Borrow, "borrowed"},
		{w.Beside != "", "beside " + string(w.Beside)},
	} {
		if v.set {
			words = append(words, v.word)
		}
	}
	return words
}

// Describe puts the workload in a few words.
func (w Workload) Describe() string {
	callers := fmt.Sprint(w.Callers, " callers")
	if w.Callers == 1 {
		callers = "1 caller"
	}
	return strings.Join(append([]string{formatSize(w.Size), callers}, w.variants()...), ", ")
}

func formatSize(n int) string {
	switch {
	case n > 0 && n%(1<<20) == 0:
		return strconv.Itoa(n>>20) + " MiB"
	case n > 0 && n%(1<<10) == 0:
		return strconv.Itoa(n>>10) + " KiB"
	}
	return strconv.Itoa(n) + " B"
}
