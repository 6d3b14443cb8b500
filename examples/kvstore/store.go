package main

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// store implements kv.StoreServer.
type store struct {
	mu      sync.Mutex
	version uint64
	// An event never changes once it is here, so replies may refer to it.
	values map[string]*kv.Event
	// changed is closed and replaced by each write.
	changed chan struct{}
}

func newStore() *store {
	return &store{values: make(map[string]*kv.Event), changed: make(chan struct{})}
}

func (s *store) Put(_ context.Context, req kv.PutRequestView) (*kv.PutReply, error) {
	key := req.Key()
	if key == "" {
		return nil, status.Error(codes.InvalidArgument, "the key is empty")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	// The request belongs to the garbage collector: keeping its value takes no copy.
	s.values[key] = &kv.Event{Key: key, Value: req.Value(), Version: s.version}
	close(s.changed)
	s.changed = make(chan struct{})
	return &kv.PutReply{Version: s.version}, nil
}

func (s *store) Get(_ context.Context, req kv.KeyView) (*kv.Event, error) {
	event, _ := s.lookup(req.Key())
	if event == nil {
		return nil, status.Errorf(codes.NotFound, "no value for %q", req.Key())
	}
	return event, nil
}

// Watch skips the versions that a slow client has missed.
func (s *store) Watch(ctx context.Context, req kv.KeyView, out *rpc.Sender[*kv.Event]) error {
	var sent *kv.Event
	for key := req.Key(); ; {
		event, changed := s.lookup(key)
		if event != sent {
			if err := out.Send(event); err != nil {
				return err
			}
			sent = event
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *store) lookup(key string) (*kv.Event, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[key], s.changed
}
