package diagnose

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/collective"
	"github.com/verbatim-rpc/verbatim/rpc/debug"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/netem"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "play" {
		play(os.Args[2])
		return
	}
	m.Run()
}

// play is the main function of a process that is to be diagnosed. It prints the addresses of its
// page and its server, reads its arguments from its input, and ends with that.
func play(role string) {
	page, calls := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	mux := http.NewServeMux()
	mux.Handle("/debug/verbatim/", debug.Handler())
	go func() { _ = http.Serve(page, mux) }()
	fmt.Println(page.Addr(), calls.Addr())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		go roles[role](calls, strings.Fields(lines.Text()))
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var roles = map[string]func(calls net.Listener, args []string){
	// The argument is how long its handler takes.
	"server": func(calls net.Listener, args []string) { serveAfter(calls, args[0]) },
	"small server": func(calls net.Listener, args []string) {
		serveAfter(calls, args[0], rpc.MaxMemory(4<<20))
	},
	"small HTTP/2 server": func(calls net.Listener, args []string) {
		srv, d := rpc.NewServer(rpc.MaxMemory(4<<20)), must(time.ParseDuration(args[0]))
		testsvc.RegisterNotesServer(srv, workingServer{work: func(context.Context) { time.Sleep(d) }})
		_ = interop.NewGRPCServer(srv, grpc.MaxRecvMsgSize(2<<20)).Serve(calls)
	},
	"lossy server": func(calls net.Listener, args []string) {
		devices := &auto.Devices{Wire: netem.New(netem.Faults{Seed: 1, Loss: 0.03}).Wrap}
		serveAfter(calls, args[0], rpc.Transports(devices.Transports()...))
	},
	// The arguments are how long it computes for, its rank, and all the targets.
	"rank": func(calls net.Listener, args []string) {
		ctx, computes := context.Background(), must(time.ParseDuration(args[0]))
		c := must(collective.Join(ctx, must(strconv.Atoi(args[1])), args[2:], collective.Listener(calls)))
		for data := make([]float32, 256); collective.AllReduce(ctx, c, data, collective.Sum) == nil; {
			time.Sleep(computes)
		}
	},
	// The arguments are its quorum, and its members.
	"writer": func(_ net.Listener, args []string) {
		ctx := context.Background()
		group := must(rpc.DialGroup(ctx, args[1:], rpc.GroupMode(mcast.FanOut), rpc.MaxLag(1<<30, time.Hour)))
		for client := testsvc.NewNotesGroupClient(group); ; time.Sleep(5 * time.Millisecond) {
			_, _ = client.Unary(ctx, nil, rpc.Quorum(must(strconv.Atoi(args[0]))))
		}
	},
	// The arguments are its members.
	"group proxy": func(calls net.Listener, args []string) {
		next := testsvc.NewNotesGroupClient(must(rpc.DialGroup(context.Background(), args, rpc.GroupMode(mcast.FanOut))))
		serve(calls, func(ctx context.Context) { _, _ = next.Unary(ctx, nil) })
	},
	// The rest take a target.
	"proxy": func(calls net.Listener, args []string) {
		next := notesAt(args[0])
		serve(calls, func(ctx context.Context) { _, _ = next.Unary(ctx, nil) })
	},
	"caller":   func(_ net.Listener, args []string) { keepCalling(notesAt(args[0]), 8<<10) },
	"uploader": func(_ net.Listener, args []string) { keepUploading(notesAt(args[0])) },
	"HTTP/2 uploader": func(_ net.Listener, args []string) {
		cc := must(grpc.NewClient("passthrough:///"+args[0], grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
		keepUploading(testsvc.NewNotesClient(interop.Caller(cc)))
	},
	"idle reader": func(_ net.Listener, args []string) { must(notesAt(args[0]).Download(context.Background(), nil)) },
	"reader": func(_ net.Listener, args []string) {
		stream := must(notesAt(args[0]).Download(context.Background(), nil))
		for _, err := stream.Recv(); err == nil; _, err = stream.Recv() {
			time.Sleep(time.Millisecond)
		}
	},
}

func notesAt(target string) *testsvc.NotesClient {
	return testsvc.NewNotesClient(must(rpc.NewClient(target)))
}

func keepUploading(client *testsvc.NotesClient) {
	for range 8 {
		go keepCalling(client, 1<<20)
	}
}

func keepCalling(client *testsvc.NotesClient, size int) {
	for request := (&testsvc.Note{Data: make([]byte, size)}); ; time.Sleep(2 * time.Millisecond) {
		_, _ = client.Unary(context.Background(), request, rpc.WaitForReady())
	}
}

func serveAfter(calls net.Listener, delay string, opts ...rpc.ServerOption) {
	d := must(time.ParseDuration(delay))
	serve(calls, func(context.Context) { time.Sleep(d) }, opts...)
}

func serve(calls net.Listener, work func(context.Context), opts ...rpc.ServerOption) {
	srv := rpc.NewServer(opts...)
	testsvc.RegisterNotesServer(srv, workingServer{work: work})
	_ = srv.Serve(calls)
}

type workingServer struct {
	testsvc.UnimplementedNotesServer
	work func(context.Context)
}

func (s workingServer) Unary(ctx context.Context, _ testsvc.NoteView) (*testsvc.Note, error) {
	s.work(ctx)
	return nil, nil
}

func (workingServer) Download(_ context.Context, _ testsvc.NoteView, out *rpc.Sender[*testsvc.Note]) (err error) {
	for note := (&testsvc.Note{Data: make([]byte, 64<<10)}); err == nil; {
		err = out.Send(note)
	}
	return err
}
