package debug_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/debug"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// notes holds a call that has any text until it is released, and never reads a stream.
type notes struct {
	testsvc.UnimplementedNotesServer
	entered, release chan struct{}
}

func (n notes) Unary(_ context.Context, req testsvc.NoteView) (*testsvc.Note, error) {
	if req.Text() != "" {
		n.entered <- struct{}{}
		<-n.release
	}
	return nil, nil
}

func (n notes) Upload(context.Context, *rpc.Receiver[testsvc.NoteView]) (*testsvc.Note, error) {
	<-n.release
	return nil, nil
}

// Download sends more than a client accepts without being asked, and ends when it is released.
func (n notes) Download(_ context.Context, _ testsvc.NoteView, out *rpc.Sender[*testsvc.Note]) error {
	err := out.Send(&testsvc.Note{Data: make([]byte, 1<<20)})
	<-n.release
	return err
}

type rig struct {
	*testing.T
	server *rpctest.Server
	client *testsvc.NotesClient
	notes
	// finish releases the calls, and waits for them.
	calls  sync.WaitGroup
	finish func()
}

func newRig(t *testing.T, transport string) *rig {
	r := &rig{T: t, server: rpctest.NewServer(t), notes: notes{entered: make(chan struct{}), release: make(chan struct{})}}
	testsvc.RegisterNotesServer(r.server, r.notes)
	r.client = testsvc.NewNotesClient(r.server.Dial(transport))
	r.finish = sync.OnceFunc(func() { close(r.release); r.calls.Wait() })
	t.Cleanup(r.finish)
	return r
}

// hold returns once the handler of a new call has started.
func (r *rig) hold() {
	ctx := metadata.AppendToOutgoingContext(context.Background(), "token", "secret-metadata")
	r.calls.Go(func() { must(r.client.Unary(ctx, &testsvc.Note{Text: "secret-payload"})) })
	<-r.entered
}

func get(target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	debug.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

// look returns what the page has of this rig's server.
func (r *rig) look() (p snapshot.Process) {
	if err := json.NewDecoder(get("/?format=json").Body).Decode(&p); err != nil {
		r.Fatal(err)
	}
	other := func(c snapshot.Call) bool { return c.Server != r.server.Addr() }
	p.Calls, p.Slowest = slices.DeleteFunc(p.Calls, other), slices.DeleteFunc(p.Slowest, other)
	p.Connections = slices.DeleteFunc(p.Connections, func(c snapshot.Connection) bool { return c.Server != r.server.Addr() })
	return p
}

// awaitBothEnds waits until the one call has been in a stage at the server for a while.
func (r *rig) awaitBothEnds(stage snapshot.Stage, least time.Duration) {
	r.Helper()
	testutil.Eventually(r.T, "both ends to show "+stage.String(), func() bool {
		calls := r.look().Calls
		return len(calls) == 2 && !slices.ContainsFunc(calls, func(c snapshot.Call) bool {
			return c.Wait.Stage != stage || c.Wait.At != snapshot.ServerSide || c.Wait.For < least
		})
	})
}

// This is the first test, so that its call is made before the page exists.
func TestACallInFlightIsShownAndThenKept(t *testing.T) {
	r := newRig(t, "tcp")
	r.hold()
	// Only the slowest calls are kept, so it must outlast those of other tests.
	least := 20 * time.Millisecond
	if slowest, _ := observe.Recent(); len(slowest) > 0 {
		least += slowest[0].Delay()
	}
	r.awaitBothEnds(snapshot.Handler, least)
	for _, page := range []string{get("/").Body.String(), get("/?format=json").Body.String()} {
		if strings.Contains(page, "secret") || !strings.Contains(page, "testsvc.Notes/Unary") {
			t.Errorf("the page is %s", page)
		}
	}
	// An earlier test's server may have had the same port.
	client := r.look().Calls[0].Client
	kept := func() []snapshot.Call {
		return slices.DeleteFunc(r.look().Slowest, func(c snapshot.Call) bool { return c.Client != client })
	}
	r.finish()
	testutil.Eventually(t, "the call to be kept", func() bool { return len(kept()) == 2 })
	for _, c := range kept() {
		if c.Times[snapshot.Handler] < least || c.Times[snapshot.Unanswered] > 0 || c.Abandoned {
			t.Errorf("got %+v", c)
		}
	}
}

func TestAServerThatDoesNotReadIsShownAtBothEnds(t *testing.T) {
	r := newRig(t, "ud")
	stream := must(r.client.Upload(t.Context()))
	r.calls.Go(func() {
		for stream.Send(&testsvc.Note{Data: make([]byte, 16<<10)}) == nil {
			continue
		}
	})
	r.awaitBothEnds(snapshot.Unread, 5*time.Millisecond)
}

// Only some of the quick calls are timed, and the slow one must not be missed for that.
func TestASlowCallIsFoundAmongManyQuickOnes(t *testing.T) {
	r := newRig(t, "tcp")
	debug.Handler()
	quick := make([]*rpc.Future[testsvc.NoteView], 1000)
	conn := r.server.Dial("tcp")
	for i := range quick {
		quick[i] = testsvc.NewNotesAsyncClient(conn).Unary(t.Context(), nil)
	}
	r.hold()
	testutil.Eventually(t, "the slow call to be timed without a visit to the page", func() bool {
		timed := 0
		for _, c := range core.Conns.All() {
			_, calls, _ := c.Describe()
			timed += len(slices.DeleteFunc(calls, func(c snapshot.Call) bool { return c.Times.Total() < 50*time.Millisecond }))
		}
		return timed >= 2
	})
	for _, f := range quick {
		must(f.Wait())
	}
}

// No member is behind another, so only the members can say what the writer waits for.
func TestAGroupsRunningHandlerIsShown(t *testing.T) {
	debug.Handler()
	r := newRig(t, "tcp")
	group := must(rpc.DialGroup(t.Context(), []string{r.server.Target("tcp")}))
	defer group.Close()
	r.calls.Go(func() { must(testsvc.NewNotesGroupClient(group).Unary(t.Context(), &testsvc.Note{Text: "held"})) })
	<-r.entered
	shown := func() bool {
		return slices.ContainsFunc(r.look().Calls, func(c snapshot.Call) bool {
			return strings.HasSuffix(c.Method, "Notes/Unary") && c.Wait.Stage == snapshot.Handler && !c.Stream
		})
	}
	if p := r.look(); !shown() || !slices.ContainsFunc(p.Groups, func(g snapshot.Group) bool { return g.Waiting > 0 }) {
		t.Errorf("the calls are %+v, and the groups %+v", p.Calls, p.Groups)
	}
	r.finish()
	if page := get("/").Body.String(); !strings.Contains(page, "The latest calls had their first answers after") {
		t.Errorf("the page is %s", page)
	}
	testutil.Eventually(t, "the call to leave the page", func() bool { return !shown() })
}

func TestALongReasonIsCut(t *testing.T) {
	debug.Handler()
	reason := errors.New("reason" + strings.Repeat("x", 1<<20))
	client := must(rpc.NewClient("nowhere.invalid:1", rpc.Resolver(func(context.Context, string) ([]string, error) { return nil, reason })))
	var call sync.WaitGroup
	defer call.Wait()
	defer client.Close()
	call.Go(func() { _, _ = testsvc.NewNotesClient(client).Unary(t.Context(), nil, rpc.WaitForReady()) })
	testutil.Eventually(t, "the reason", func() bool { return strings.Contains(get("/?format=json").Body.String(), "reasonxxx") })
	if size := get("/?format=json").Body.Len(); size > 1<<19 {
		t.Errorf("the page has %d bytes", size)
	}
}

func TestCurvesAddUpToWhatWasSent(t *testing.T) {
	debug.Handler()
	r := newRig(t, "rc")
	// It takes so few windows, however slow the machine, that every detail of its curve is kept.
	const size = 64 << 10
	must(r.client.Unary(t.Context(), &testsvc.Note{Data: make([]byte, size)}))
	var c snapshot.Connection
	testutil.Eventually(t, "an answer to the page's ping", func() bool {
		connections := r.look().Connections
		c = connections[slices.IndexFunc(connections, func(c snapshot.Connection) bool { return c.Side == snapshot.ClientSide })]
		return c.Ping > 0
	})
	if len(c.Curves) != 2 || c.Curves[0].Window != 8192*time.Nanosecond || c.Sent < size || c.Packets == 0 {
		t.Fatalf("got %+v", c)
	}
	long, sum := c.Curves[1], 0.0
	for i, step := range long.Steps {
		end := append(long.Steps, snapshot.Step{From: long.Windows})[i+1].From
		sum += step.Mbps * 1e6 / 8 * long.Window.Seconds() * float64(end-step.From)
	}
	if sum < 0.99*float64(c.Sent) || sum > 1.01*float64(c.Sent) {
		t.Errorf("the curve has %.0f bytes of %d", sum, c.Sent)
	}
}

func TestEndedConnectionsAreForgotten(t *testing.T) {
	t.Run("rig", func(t *testing.T) { newRig(t, "tcp").hold() })
	testutil.Eventually(t, "no connection to be left", func() bool { return len(core.Conns.All()) == 0 })
}

func TestOtherRequestsAreRefused(t *testing.T) {
	w := httptest.NewRecorder()
	debug.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
	if format := get("/?format=xml"); w.Code != http.StatusMethodNotAllowed || format.Code != http.StatusBadRequest {
		t.Errorf("got %d and %d", w.Code, format.Code)
	}
}

func TestThePageInABrowser(t *testing.T) {
	browser := testutil.Program(t, "chromium", "chromium")
	page := debug.Handler()
	r := newRig(t, "tcp")
	r.hold()
	r.awaitBothEnds(snapshot.Handler, 0)

	// A name server's words reach the page as the reason why a call has no connection.
	const markup = `<img id=injected src=/fetched><script>document.title="ran"</script>`
	client := must(rpc.NewClient("nowhere.invalid:1", rpc.Resolver(func(context.Context, string) ([]string, error) { return nil, errors.New(markup) })))
	defer client.Close()
	r.calls.Go(func() { _, _ = testsvc.NewNotesClient(client).Unary(t.Context(), nil, rpc.WaitForReady()) })
	testutil.Eventually(t, "the reason", func() bool { return strings.Contains(get("/").Body.String(), "injected") })

	// The page's own policy would hide a failure to escape, so the browser also sees it without.
	var requests []string
	var mu sync.Mutex
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		mu.Lock()
		requests = append(requests, req.URL.Path)
		mu.Unlock()
		recorded := httptest.NewRecorder()
		page.ServeHTTP(recorded, req)
		if !strings.HasPrefix(recorded.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("the page has %v", recorded.Header())
		}
		w.Header().Set("Content-Type", recorded.Header().Get("Content-Type"))
		_, _ = io.Copy(w, recorded.Body)
	}))
	defer srv.Close()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(), "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Patience)
	defer cancel()
	dom := string(must(exec.CommandContext(ctx, browser, append(args, srv.URL+"/any/path")...).Output()))
	for _, want := range []string{
		`<title>Verbatim: `, `(?s)id="calls".*testsvc.Notes/Unary.*<b>handler</b> at the server.*id="slowest"`, `(?s)id="connections".*<td>tcp</td>`,
		`<path d="M0 100H0V[^"]+H2048V100">`, `<i class="handler" style="width: [\d.]+%">`, `&lt;img id=injected src=/fetched&gt;&lt;script&gt;`,
	} {
		if !regexp.MustCompile(want).MatchString(dom) {
			t.Errorf("the document lacks %s", want)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if regexp.MustCompile(`<script|<img|<link|ZgotmplZ|https?://`).MatchString(dom) || slices.Contains(requests, "/fetched") || t.Failed() {
		t.Errorf("the browser asked for %q, and has\n%s", requests, dom)
	}
}

func TestAStreamSaysThatItWaitedForItsClientsQuota(t *testing.T) {
	r := newRig(t, "tcp")
	conns := core.Conns.All()
	conn := conns[slices.IndexFunc(conns, func(c *core.Conn) bool {
		ends := c.Watch()
		return ends.Side == snapshot.ClientSide && ends.Server == r.server.Addr()
	})]
	q := conn.Quota()
	all := int(q.Usage().Limit)
	uses := []quota.Use{quota.Credit, quota.ReadAhead, quota.Awaited}
	for _, use := range uses {
		q.Take(use, all)
	}
	stream := must(r.client.Download(t.Context(), &testsvc.Note{}))
	var reader sync.WaitGroup
	reader.Go(func() { must(stream.Recv()) })
	testutil.Eventually(t, "the stream to wait for the quota", func() bool {
		return slices.ContainsFunc(r.look().Calls, func(c snapshot.Call) bool {
			return c.Wait.Stage == snapshot.Quota && c.Wait.At == snapshot.ClientSide
		})
	})
	for _, use := range uses {
		q.Give(use, all)
	}
	reader.Wait()
	_, calls, _ := conn.Describe()
	if len(calls) != 1 || calls[0].ClientQuota <= 0 || calls[0].ClientQuota > calls[0].Times[snapshot.Quota] {
		t.Errorf("after the wait, the client has %+v", calls)
	}
}
