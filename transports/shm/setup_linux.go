package shm

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// Any process can connect to an abstract socket, so each end proves itself with a secret.
	secretSize = 16
	// socketPrefix keeps a server from sending a client to another program's socket.
	socketPrefix = "@verbatim-shm-"
	// maxStrangers bounds the connections that are looked at for the client's.
	maxStrangers = 64
)

// A request has the ends of the TCP connection, as the client sees them.
type request struct {
	From netip.AddrPort `json:"from"`
	To   netip.AddrPort `json:"to"`
}

// An invitation names the server's socket.
type invitation struct {
	Socket       string `json:"socket"`
	ClientSecret []byte `json:"client_secret"`
	ServerSecret []byte `json:"server_secret"`
}

func endsOf(s *transports.Setup) (local, peer netip.AddrPort, err error) {
	p := tcpinfo.Of(s.Socket)
	if !p.OnOneMachine() {
		return local, peer, errors.New("the peer is not at an address of this machine")
	}
	return netip.AddrPortFrom(p.Local, p.LocalPort), netip.AddrPortFrom(p.Peer, p.PeerPort), nil
}

func dial(s *transports.Setup) (_ transports.Link, err error) {
	var r request
	var inv invitation
	if r.From, r.To, err = endsOf(s); err != nil {
		return nil, err
	}
	if err := exchange(s, r, &inv); err != nil {
		return nil, err
	}
	socket, err := newSocket()
	if err != nil {
		return nil, err
	}
	memory, err := join(s, socket, inv)
	if err != nil {
		return nil, errors.Join(err, unix.Close(socket))
	}
	return start(s, socket, memory, false)
}

// join needs no wait of its own: the server says over TCP when it has answered.
func join(s *transports.Setup, socket int, inv invitation) ([]byte, error) {
	if err := unix.Connect(socket, &unix.SockaddrUnix{Name: socketPrefix + inv.Socket}); err != nil {
		return nil, fmt.Errorf("the server's Unix socket cannot be reached, so it is not in this network namespace: %w", err)
	}
	if _, err := unix.SendmsgN(socket, inv.ClientSecret, nil, nil, unix.MSG_NOSIGNAL); err != nil {
		return nil, os.NewSyscallError("sendmsg", err)
	}
	if err := exchange(s, struct{}{}, &struct{}{}); err != nil {
		return nil, err
	}
	secret, control := make([]byte, secretSize), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := unix.Recvmsg(socket, secret, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("recvmsg", err)
	}
	var files []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		files, _ = unix.ParseUnixRights(&messages[0])
	}
	for _, file := range files {
		defer unix.Close(file)
	}
	if len(files) != 1 || subtle.ConstantTimeCompare(secret[:n], inv.ServerSecret) != 1 {
		return nil, errors.New("the server's Unix socket gave no shared memory, or not the server's secret")
	}
	return mapMemory(files[0])
}

func accept(s *transports.Setup) (transports.Link, error) {
	var r request
	if err := s.Receive(&r); err != nil {
		return nil, err
	}
	local, peer, err := endsOf(s)
	if err != nil {
		return nil, err
	}
	if r.To != local || r.From != peer {
		return nil, errors.New("the two ends see different addresses, and shared memory would bypass the proxy between them")
	}
	inv := invitation{Socket: rand.Text(), ClientSecret: newSecret(), ServerSecret: newSecret()}
	socket, err := invite(s, inv)
	if err != nil {
		return nil, err
	}
	memory, err := share(socket, inv.ServerSecret)
	if err != nil {
		return nil, errors.Join(err, unix.Close(socket))
	}
	if err := s.Send(struct{}{}); err != nil {
		return nil, errors.Join(err, unix.Close(socket), unix.Munmap(memory))
	}
	return start(s, socket, memory, true)
}

// invite returns the client's connection. Its secret has been sent by the time that it says so
// over TCP, so a stranger who connects and is silent holds nothing up.
func invite(s *transports.Setup, inv invitation) (int, error) {
	listener, err := newSocket()
	if err != nil {
		return 0, err
	}
	defer unix.Close(listener)
	if err := errors.Join(unix.Bind(listener, &unix.SockaddrUnix{Name: socketPrefix + inv.Socket}), unix.Listen(listener, maxStrangers)); err != nil {
		return 0, os.NewSyscallError("listen", err)
	}
	if err := exchange(s, inv, &struct{}{}); err != nil {
		return 0, err
	}
	for range maxStrangers + 1 {
		socket, _, err := unix.Accept4(listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if err != nil {
			return 0, fmt.Errorf("the client's connection to the Unix socket: %w", err)
		}
		secret := make([]byte, secretSize)
		if n, _ := unix.Read(socket, secret); n == secretSize && subtle.ConstantTimeCompare(secret, inv.ClientSecret) == 1 {
			return socket, nil
		}
		_ = unix.Close(socket) // it is a stranger's
	}
	return 0, errors.New("only strangers connected to the Unix socket")
}

// share makes the memory, and sends it.
func share(socket int, secret []byte) ([]byte, error) {
	file, err := unix.MemfdCreate("verbatim", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	defer unix.Close(file)
	if err := unix.Ftruncate(file, memorySize); err != nil {
		return nil, os.NewSyscallError("ftruncate", err)
	}
	if _, err := unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, arenas.Seals); err != nil {
		return nil, os.NewSyscallError("seal", err)
	}
	if _, err := unix.SendmsgN(socket, secret, unix.UnixRights(file), nil, unix.MSG_NOSIGNAL); err != nil {
		return nil, os.NewSyscallError("sendmsg", err)
	}
	return mapMemory(file)
}

func mapMemory(file int) ([]byte, error) {
	var stat unix.Stat_t
	if err := checkSealed(file, &stat); err != nil {
		return nil, err
	}
	if stat.Size != memorySize {
		return nil, errUnsealed
	}
	memory, err := unix.Mmap(file, 0, memorySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return memory, os.NewSyscallError("mmap", err)
}

func newSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	return fd, os.NewSyscallError("socket", err)
}

func newSecret() []byte {
	secret := make([]byte, secretSize)
	_, _ = rand.Read(secret) // it never fails
	return secret
}

func exchange(s *transports.Setup, send, receive any) error {
	if err := s.Send(send); err != nil {
		return err
	}
	return s.Receive(receive)
}
