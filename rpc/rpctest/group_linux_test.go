package rpctest_test

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
)

func TestAKilledMemberKeepsItsPort(t *testing.T) {
	members := rpctest.NewGroup(t, 1, func(_ int, srv *rpc.Server) { kv.RegisterStoreServer(srv, new(counter)) })
	members.Kill(0)
	// Without SO_REUSEADDR, a bind is refused the ports that the kernel would not pick either.
	exclusive := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		var setErr error
		err := socket.Control(func(fd uintptr) { setErr = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 0) })
		return errors.Join(err, setErr)
	}}
	if l, err := exclusive.Listen(t.Context(), "tcp", members.Member(0).Addr()); err == nil {
		t.Fatalf("the port was free, and closing it gave %v", l.Close())
	} else if !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatal(err)
	}
	members.Restart(0)
	put(t, members.Member(0).Dial("tcp"))
}
