package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// A reader gets chunks from whichever replica has them. It is safe for concurrent use.
type reader struct {
	replicas []peer
	// first is asked first. It moves past a replica that does not answer, so that a
	// dead one costs one wait, and not one for each chunk.
	first atomic.Int64
}

// newReader connects to a replica only when it needs that one.
func newReader(targets []string, timeout time.Duration) (*reader, error) {
	r := new(reader)
	for _, target := range targets {
		conn, err := rpc.NewClient(target)
		if err != nil {
			return nil, err
		}
		r.replicas = append(r.replicas, peer{target, conn, chunk.NewChunksClient(conn), timeout})
	}
	return r, nil
}

func (r *reader) close() {
	for _, p := range r.replicas {
		_ = p.conn.Close() // nothing is left to send
	}
}

// read puts a chunk in buf, which has maxChunk bytes, and returns that part of it. It
// repairs the replicas that it found to lack the chunk, or to have a corrupt copy.
func (r *reader) read(ctx context.Context, id chunk.Id, buf []byte) ([]byte, error) {
	var damaged []peer
	var errs []error
	first := int(r.first.Load())
	for i := range r.replicas {
		at := (first + i) % len(r.replicas)
		p := r.replicas[at]
		data, err := p.read(ctx, id, buf)
		switch status.Code(err) {
		case codes.OK:
			for _, p := range damaged {
				p.repair(ctx, id, data)
			}
			return data, nil
		case codes.NotFound, codes.DataLoss:
			damaged = append(damaged, p)
		default:
			r.first.Store(int64(at + 1))
		}
		errs = append(errs, fmt.Errorf("%s: %w", p.target, err))
	}
	return nil, errors.Join(fmt.Errorf("no replica gave an intact copy of chunk %s", nameOf(id)), errors.Join(errs...))
}

// A peer is a plain connection to one replica. Each call has a deadline, since a
// replica that is only stopped keeps its connections.
type peer struct {
	target  string
	conn    *rpc.Client
	client  *chunk.ChunksClient
	timeout time.Duration
}

// read is where a chunk's bytes reach the caller's buffer. They are checked there,
// so the check covers the disk, the network and both processes.
func (p peer) read(ctx context.Context, id chunk.Id, buf []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	reply, err := p.client.Read(ctx, &chunk.ReadRequest{Id: &id}, rpc.Into(buf))
	if err != nil {
		return nil, err
	}
	data := reply.Data()
	if idOf(data) != id {
		return nil, status.Error(codes.DataLoss, "what it sent is not the chunk")
	}
	return data, nil
}

// repair only logs a failure, since the read has succeeded.
func (p peer) repair(ctx context.Context, id chunk.Id, data []byte) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	if _, err := p.client.Write(ctx, &chunk.WriteRequest{Id: &id, Data: data}); err != nil {
		log.Printf("cannot repair chunk %s on %s: %v", nameOf(id), p.target, err)
	}
}

func (p peer) list(ctx context.Context, bucket byte) (chunk.ListReplyView, error) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	return p.client.List(ctx, &chunk.ListRequest{Bucket: bucket})
}
