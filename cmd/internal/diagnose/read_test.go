package diagnose

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestOnlyARedirectThatAddsASlashIsFollowed(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other server was asked") }))
	defer other.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("/page/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"format": 1}`) })
	mux.Handle("/away", http.RedirectHandler(other.URL+"/away/", http.StatusFound))
	mux.Handle("/aside", http.RedirectHandler("/page/", http.StatusFound))
	srv := httptest.NewServer(mux)
	defer srv.Close()

	sources, failures, err := Reader{Timeout: testutil.Patience}.Read(t.Context(), []string{srv.URL + "/page", srv.URL + "/away", srv.URL + "/aside"})
	if err != nil || sources[0].Now == nil || strings.Count(fmt.Sprint(failures), "which is not followed") != 2 {
		t.Errorf("got %+v, %v, %v", sources, failures, err)
	}
}

// Package http never takes a proxy to loopback, so no request could show this.
func TestNoProxyIsUsed(t *testing.T) {
	if (Reader{}).client().Transport.(*http.Transport).Proxy != nil {
		t.Error("the reader has a proxy")
	}
}

func TestAnInterruptEndsTheReading(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	srv := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { interrupt(); <-r.Context().Done() }))
	defer srv.Close()
	if _, _, err := (Reader{Watch: testutil.Patience, Timeout: testutil.Patience}).Read(ctx, []string{srv.URL}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestPrintKeepsToAFewFindings(t *testing.T) {
	r := diagnosis.Report{Finding: diagnosis.Finding{Sentence: "First.", Evidence: []string{"a\nb"}}, Others: make([]diagnosis.Finding, 7)}
	var out strings.Builder
	if err := Print(&out, r); err != nil || out.String() != "First.\n  - a b\n"+strings.Repeat("\nAlso: \n", 5)+"\n--json has 2 more.\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
