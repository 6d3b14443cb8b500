package main

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/verbatim-rpc/verbatim/transports"
)

// unixTransport joins two processes of one user by a Unix socket. The server makes the socket,
// in a folder that only that user can enter.
type unixTransport struct{}

func (unixTransport) Name() string { return "unix" }

func (unixTransport) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	if err := s.Send("where?"); err != nil {
		return nil, err
	}
	var path string
	if err := s.Receive(&path); err != nil {
		return nil, err
	}
	socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := s.Send("connected"); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	_ = s.Socket.Close() // the Unix socket shows the peer's end as well
	return newLink(socket), nil
}

func (unixTransport) Accept(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	if err := s.Receive(new(string)); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "verbatim")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	stop := context.AfterFunc(ctx, func() { _ = listener.Close() })
	defer stop()
	if err := s.Send(listener.Addr().String()); err != nil {
		return nil, err
	}
	if err := s.Receive(new(string)); err != nil { // this fails if the client could not connect
		return nil, err
	}
	socket, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	_ = s.Socket.Close()
	return newLink(socket), nil
}
