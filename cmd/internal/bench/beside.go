package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/internal/spin"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// Beside names a load that shares the callers' connection.
type Beside string

// The loads: a stream of 64 MiB messages to the server, one from it, and 100 calls
// whose handlers sleep.
const (
	Stream   Beside = "stream"
	Download Beside = "download"
	Sleepers Beside = "sleepers"
)

const (
	streamMessageSize = 64 << 20
	sleepers          = 100
	sleep             = 100 * time.Millisecond
)

// loads run until they fail or ctx ends. They call step with the size of each message
// of a stream, or with 0 when a sleeper wakes.
var loads = map[Beside]func(ctx context.Context, c *verbatimClient, step func(size int)) error{
	Stream: upload, Download: download, Sleepers: keepAsleep,
}

// streamMessage is written to, or it would be one page of zeros that stays in the cache.
func streamMessage() *echo.Payload {
	return &echo.Payload{Data: bytes.Repeat([]byte{1}, streamMessageSize)}
}

func upload(ctx context.Context, c *verbatimClient, step func(int)) error {
	stream, err := echo.NewLoadClient(c.Conn).Upload(ctx)
	if err != nil {
		return err
	}
	for message := streamMessage(); ; step(streamMessageSize) {
		if err := stream.Send(message); err != nil {
			_, status := stream.CloseAndRecv()
			return errors.Join(err, status)
		}
	}
}

func download(ctx context.Context, c *verbatimClient, step func(int)) error {
	var lease rpc.Lease
	defer lease.Release()
	stream, err := echo.NewLoadClient(c.Conn).Download(ctx, &echo.Payload{}, c.callOptions(&lease)...)
	if err != nil {
		return err
	}
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		step(len(message.Data()))
	}
}

func keepAsleep(ctx context.Context, c *verbatimClient, step func(int)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var callers sync.WaitGroup
	for range sleepers {
		callers.Go(func() {
			for stub, req := echo.NewLoadClient(c.Conn), new(echo.Payload); ; step(0) {
				if _, err := stub.Sleep(ctx, req); err != nil {
					fail(err)
					return
				}
			}
		})
	}
	callers.Wait()
	return context.Cause(ctx)
}

type loadServer struct{}

func (loadServer) Upload(_ context.Context, in *rpc.Receiver[echo.PayloadView]) (*echo.Payload, error) {
	for {
		switch message, err := in.Recv(); {
		case errors.Is(err, io.EOF):
			return &echo.Payload{}, nil
		case err != nil:
			return nil, err
		case len(message.Data()) != streamMessageSize:
			return nil, fmt.Errorf("a message has %d bytes, not %d", len(message.Data()), streamMessageSize)
		}
	}
}

func (loadServer) Download(_ context.Context, _ echo.PayloadView, out *rpc.Sender[*echo.Payload]) error {
	for message := streamMessage(); ; {
		if err := out.Send(message); err != nil {
			return err
		}
	}
}

func (loadServer) Sleep(context.Context, echo.PayloadView) (*echo.Payload, error) {
	time.Sleep(sleep)
	return &echo.Payload{}, nil
}

// A load is one of loads at work. A nil one does nothing.
type load struct {
	cancel context.CancelFunc
	steps  chan progress
	// err is set before ended is closed, unless the load was stopped.
	ended chan struct{}
	err   error

	mu    sync.Mutex
	bytes int64
}

// progress is the bytes that a load had moved at a time.
type progress struct {
	bytes int64
	at    time.Duration
}

// rateSince is in bytes per second.
func (p progress) rateSince(earlier progress) float64 {
	if p.bytes <= earlier.bytes {
		return 0
	}
	return float64(p.bytes-earlier.bytes) / (p.at - earlier.at).Seconds()
}

func startLoad(c client, kind Beside) *load {
	if kind == "" {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &load{cancel: cancel, steps: make(chan progress), ended: make(chan struct{})}
	go func() {
		defer close(l.ended)
		if err := loads[kind](ctx, c.(*verbatimClient), l.step); ctx.Err() == nil {
			l.err = err
		}
	}()
	return l
}

func (l *load) step(size int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bytes += int64(size)
	select {
	case l.steps <- progress{l.bytes, spin.Now()}:
	default:
	}
}

// next waits for a step, so that a measurement covers whole messages.
func (l *load) next() (p progress) {
	if l != nil {
		select {
		case p = <-l.steps:
		case <-l.ended:
		}
	}
	return p
}

func (l *load) stop() error {
	if l == nil {
		return nil
	}
	l.cancel()
	<-l.ended
	return l.err
}
