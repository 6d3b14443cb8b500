package main

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/replog/wal"
	"github.com/verbatim-rpc/verbatim/rpc"
)

const groupName = "replog"

// A replica implements wal.LogServer and rpc.Replica.
type replica struct {
	file *file

	mu      sync.Mutex
	promise rpc.Promise
	// index has the place of each entry, by its number. Entry 0 is that of no term.
	index []place
}

type place struct {
	term   uint64
	offset int64
}

func newReplica() *replica { return &replica{index: make([]place, 1)} }

func openReplica(path string) (r *replica, err error) {
	r = newReplica()
	r.file, err = openFile(path, r.apply)
	return r, err
}

func (r *replica) register(server *rpc.Server) {
	wal.RegisterLogServer(server, r)
	server.RegisterReplica(groupName, r, r.promise)
}

func (r *replica) last() uint64 { return uint64(len(r.index) - 1) }

// apply takes a record that is in the file. An entry replaces any of its number, and those after that.
func (r *replica) apply(rec record, offset int64) error {
	switch {
	case rec.kind == promiseRecord:
		r.promise = rpc.Promise{Term: rec.term, Complete: rec.number != 0}
	case rec.kind == entryRecord && rec.number > 0 && rec.number <= r.last()+1:
		r.index = append(r.index[:rec.number], place{rec.term, offset})
	default:
		return errDamaged
	}
	return nil
}

// write adds a record, under mu, unless it is an entry that the log has.
func (r *replica) write(rec record) error {
	switch {
	case rec.kind == promiseRecord:
	case rec.number > r.last()+1:
		return status.Errorf(codes.FailedPrecondition, "entry %d cannot follow entry %d", rec.number, r.last())
	case rec.number <= r.last() && r.index[rec.number].term == rec.term:
		return nil
	default: // even if this entry fails, the next must not follow one that was left out
		r.index = r.index[:rec.number]
	}
	if len(rec.data) > maxEntry {
		return status.Errorf(codes.InvalidArgument, "an entry has at most %d bytes, not %d", maxEntry, len(rec.data))
	}
	offset, err := r.file.append(rec)
	if err != nil {
		return status.Error(codes.Internal, err.Error())
	}
	return r.apply(rec, offset)
}

func (r *replica) writeLocking(rec record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.write(rec)
}

func (r *replica) Append(ctx context.Context, req wal.AppendRequestView) (*wal.AppendReply, error) {
	info, _ := rpc.InfoOf(ctx)
	writer := info.Conn.Group
	if writer == nil || writer.Name != groupName {
		return nil, status.Errorf(codes.FailedPrecondition, "only a group with the name %q may append", groupName)
	}
	if err := r.writeLocking(record{entryRecord, writer.Term, rpc.CallNumber(ctx), req.Data()}); err != nil {
		return nil, err
	}
	rpc.EndTurn(ctx) // the next entries can be written while this one waits for the disk
	if err := r.file.sync(); err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	return &wal.AppendReply{}, nil
}

func (r *replica) Save(p rpc.Promise) error {
	if err := r.writeLocking(promiseOf(p)); err != nil {
		return err
	}
	return r.file.sync()
}

func (r *replica) Position() (term, number uint64, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.index[r.last()].term, r.last(), r.file.sync()
}

// follows refuses, under mu, a writer that is not the replica's latest.
func (r *replica) follows(term uint64) error {
	if term < r.promise.Term {
		return status.Errorf(codes.Aborted, "the writer of term %d has taken over from that of term %d", r.promise.Term, term)
	}
	return nil
}

func (r *replica) Read(_ context.Context, req wal.ReadRequestView) (*wal.Entries, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.follows(req.Term()); err != nil {
		return nil, err
	}
	if req.After() > req.Last() || req.Last() > r.last() || req.Term() != r.promise.Term {
		return nil, status.Errorf(codes.OutOfRange, "the replica does not have this writer's entries after %d up to %d", req.After(), req.Last())
	}
	reply := &wal.Entries{Term: req.Term(), After: req.After(), AfterTerm: r.index[req.After()].term}
	for n, size := req.After()+1, 0; n <= req.Last() && size < maxEntry; n++ {
		rec, err := r.file.read(r.index[n].offset)
		if err != nil {
			return nil, status.Errorf(codes.DataLoss, "%s: %v", r.file.Name(), err)
		}
		reply.Entries, size = append(reply.Entries, &wal.Entry{Term: rec.term, Data: rec.data}), size+recordHead+len(rec.data)
	}
	return reply, nil
}

func (r *replica) Restore(_ context.Context, req wal.EntriesView) (*wal.RestoreReply, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.follows(req.Term()); err != nil {
		return nil, err
	}
	after := req.After()
	if after > r.last() {
		return &wal.RestoreReply{After: r.last()}, nil
	}
	if own := r.index[after].term; own != req.AfterTerm() {
		for after > 0 && r.index[after].term == own { // any entry of that term may have been left out
			after--
		}
		return &wal.RestoreReply{After: after}, nil
	}
	for _, entry := range req.Entries().All() {
		after++
		if err := r.write(record{entryRecord, entry.Term(), after, entry.Data()}); err != nil {
			return nil, err
		}
	}
	return &wal.RestoreReply{Matched: true, After: after}, r.file.sync()
}
