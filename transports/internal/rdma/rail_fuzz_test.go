package rdma_test

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A scriptedHost exposes the region 1, answers questions with its lines in turn, and sends nothing.
type scriptedHost struct {
	transports.Endpoint // nil
	answers             chan string
}

func (scriptedHost) Pending() transports.Pending                { return 0 }
func (scriptedHost) NextRecord() *mem.Buffer                    { return nil }
func (scriptedHost) NextChunk(pieces [][]byte) ([][]byte, bool) { return pieces, false }
func (scriptedHost) Receive([]byte) error                       { return nil }
func (scriptedHost) NextLanding() ([]byte, *mem.Buffer)         { return nil, nil }
func (scriptedHost) Closed(error)                               {}

func (h scriptedHost) Ask(context.Context, []byte) ([]byte, error) { return []byte(<-h.answers), nil }

func (scriptedHost) Region(handle uint64) ([]byte, transports.Rights) {
	if handle != 1 {
		return nil, 0
	}
	return make([]byte, 100), transports.Readable
}

// FuzzQuestions says the same lines to a link on the soft device as its peer's questions about keys
// and queue pairs, and as the answers to its own. It must give away no key but that of the region that
// it exposes, and a read must end by its deadline and must not be taken for done.
func FuzzQuestions(f *testing.F) {
	f.Add(`{"handle":"1"}` + "\n" + `{"handle":"2"}` + "\n" + `{"writes":true,"qp":9,"psn":5,"reads":4}` + "\n" + `{"writes":true}` + "\n" + `{"rail":7}`)
	f.Add(`{"size":"100","rights":3,"rails":[{"key":1,"near":true}]}` + "\n" + `{"qp":9,"psn":5,"reads":4}`)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.Fatal(err)
	}
	defer listener.Close()
	target, err := auto.ParseTarget("rc://"+listener.Addr().String()+"?device=soft", auto.Config{})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		lines := strings.SplitN(text, "\n", 8)
		host, accepted := scriptedHost{answers: make(chan string, len(lines))}, make(chan transports.Link, 1)
		for _, line := range lines {
			host.answers <- line
		}
		close(host.answers)
		go func() {
			defer close(accepted)
			if socket, err := listener.Accept(); err == nil {
				if link, _, err := auto.Accept(t.Context(), socket, auto.Config{Options: target.Options}); err == nil {
					accepted <- link
				}
			}
		}()
		link, _, err := auto.Dial(t.Context(), target)
		if err != nil {
			t.Fatal(err)
		}
		defer link.Close()
		if peer := <-accepted; peer != nil {
			defer peer.Close()
		}
		accessor := link.(transports.Accessor)
		accessor.UseHost(host)
		link.Start(host)

		for _, line := range lines {
			var question struct {
				Handle uint64 `json:"handle,string"`
			}
			var keys struct{ Rails [8]any }
			answer := accessor.Answer([]byte(line))
			_, _ = json.Unmarshal([]byte(line), &question), json.Unmarshal(answer, &keys) // each may be empty
			if len(answer) > 4<<10 || question.Handle != 1 && keys.Rails[0] != nil {
				t.Errorf("it answered %q with %s", line, answer)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
		defer cancel()
		rest, err := accessor.Access(ctx, 1, transports.Readable, []transports.Range{{Data: make([]byte, 100)}})
		if len(rest) == 0 && !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a read that nobody served ended with %v", err)
		}
	})
}
