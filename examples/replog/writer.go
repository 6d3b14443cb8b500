package main

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/replog/wal"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A writer appends to the log, until a newer one takes over. It is safe for concurrent use.
type writer struct {
	targets []string
	opts    []rpc.GroupOption

	mu   sync.Mutex
	term *term
}

func openWriter(ctx context.Context, targets []string, opts ...rpc.GroupOption) (*writer, error) {
	t, err := takeOver(ctx, targets, opts)
	if err != nil {
		return nil, err
	}
	return &writer{targets: targets, opts: opts, term: t}, nil
}

// close and finish come after the last append.
func (w *writer) close()                     { w.term.close() }
func (w *writer) finish(ctx context.Context) { w.term.finish(ctx) }

// usableTerm takes the log over again if the term has failed. A term never gives a number twice, so
// only a new one can fill the place of the entry that failed. The old group stays open until then,
// since only that learns of a newer writer. An attempt that fails midway can look like one.
func (w *writer) usableTerm(ctx context.Context) (*term, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.term.failed.Load() && !errors.Is(w.term.group.Status().Cause, mcast.ErrFenced) {
		next, err := takeOver(ctx, w.targets, w.opts)
		if err != nil {
			return nil, err
		}
		w.term.close()
		w.term = next
	}
	return w.term, nil
}

// A pending is an append that has been started, or the error with which it could not be.
type pending struct {
	term   *term
	future *rpc.GroupFuture[wal.AppendReplyView]
	err    error
}

// append starts to add an entry. Entries are in the order of these calls.
func (w *writer) append(ctx context.Context, data []byte) pending {
	t, err := w.usableTerm(ctx)
	if err != nil {
		return pending{err: err}
	}
	return pending{term: t, future: t.client.Append(ctx, &wal.AppendRequest{Data: data}, rpc.Quorum(majority(len(w.targets))))}
}

// wait returns the entry's number once a majority has it on disk.
func (p pending) wait() (uint64, error) {
	if p.err != nil {
		return 0, p.err
	}
	result, err := p.future.Wait()
	if err != nil && slices.ContainsFunc(result.Members(), handlerFailed) {
		p.term.failed.Store(true)
	}
	return result.Number(), err
}

// handlerFailed goes by the codes of [replica.Append]. The group gives none of them, and replays
// what a replica has merely missed.
func handlerFailed(m rpc.MemberResult[wal.AppendReplyView]) bool {
	return slices.Contains([]codes.Code{codes.Internal, codes.InvalidArgument, codes.FailedPrecondition}, status.Code(m.Err))
}

// read calls f with every entry after a number, up to the latest. It first appends an empty one. Once a majority
// has that, no newer writer has added any, and none can leave out those that this one has inherited.
func (w *writer) read(ctx context.Context, after uint64, f func(number uint64, data []byte) error) error {
	marker := w.append(ctx, nil)
	last, err := marker.wait()
	for err == nil && after < last-1 {
		var page wal.EntriesView
		page, err = marker.term.fetch(ctx, after, last)
		for i := 0; err == nil && i < page.Entries().Len(); i++ {
			after++
			if data := page.Entries().At(i).Data(); len(data) > 0 {
				err = f(after, data)
			}
		}
	}
	return err
}
