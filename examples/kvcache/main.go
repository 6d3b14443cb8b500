// Kvcache moves the cache blocks of an inference server between two processes. One holds them in
// an arena, and the other pulls those that it needs straight into its own.
//
//	go run ./examples/kvcache                    # starts the holder as a second process
//	go run ./examples/kvcache --serve :7000      # or on one machine,
//	go run ./examples/kvcache --pull host:7000   # and on another
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	"github.com/verbatim-rpc/verbatim/examples/kvcache/cache"
	"github.com/verbatim-rpc/verbatim/rpc"
)

const banner = "holding blocks on "

func main() {
	address := flag.String("serve", "", "only hold blocks, on this `address`")
	target := flag.String("pull", "", "only pull blocks, from this `target`")
	count := flag.Int("blocks", 512, "how many blocks are held")
	kib := flag.Int("block-kib", 256, "the size of each, in KiB")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	switch size := *kib << 10; {
	case flag.NArg() > 0 || *address != "" && *target != "":
		err = errors.New("give --serve ADDRESS, --pull TARGET or neither")
	case *count < 1 || *kib < 1 || *kib > 64<<20 / *count:
		err = errors.New("--blocks and --block-kib must be positive, and make at most 64 GiB")
	case *address != "":
		err = serve(ctx, os.Stdout, *address, *count, size)
	case *target != "":
		err = pull(ctx, os.Stdout, *target, *count, size)
	default:
		err = demonstrate(ctx, *count, size)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvcache:", err)
		os.Exit(1)
	}
}

func serve(ctx context.Context, out io.Writer, address string, count, size int) (err error) {
	h, err := newHolder(count, size)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.arena.Close()) }()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	cache.RegisterCacheServer(server, h)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve reports what went wrong
	fmt.Fprintln(out, banner+listener.Addr().String())
	return server.Serve(listener)
}

// demonstrate pulls from this program, run again as the holder.
func demonstrate(ctx context.Context, count, size int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	holder := exec.Command(self, append(os.Args[1:], "--serve", "127.0.0.1:0")...)
	holder.Stderr = os.Stderr
	lines, err := holder.StdoutPipe()
	if err != nil {
		return err
	}
	if err := holder.Start(); err != nil {
		return err
	}
	line, err := bufio.NewReader(lines).ReadString('\n')
	if err == nil {
		fmt.Print(line)
		err = pull(ctx, os.Stdout, strings.TrimSpace(strings.TrimPrefix(line, banner)), count, size)
	}
	return errors.Join(err, holder.Process.Signal(os.Interrupt), holder.Wait())
}
