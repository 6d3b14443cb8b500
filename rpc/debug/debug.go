// Package debug serves a page that shows why calls are slow: the connections, groups and
// collectives of the process, its calls in flight and what each waits for, the slowest recent
// calls, and rate curves.
//
//	http.Handle("/debug/verbatim/", debug.Handler())
//
// With ?format=json the page is JSON, which "verbatim diagnose" reads. It shows addresses and the
// names of methods, but no payloads and no metadata. Like pprof, it belongs on a private port.
package debug

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
)

// policy forbids all scripts, and anything from elsewhere.
const policy = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Handler returns the page, which works at any path. It answers GET and HEAD, with HTML or, for
// ?format=json or "Accept: application/json", with JSON whose durations are in nanoseconds. With
// ?live the HTML reloads itself. Each request pings the process's peers, and waits up to a second
// for them.
//
// Nothing is recorded until Handler is first called. From then on, the process keeps the rates of
// all its connections, and times up to 32 calls in every 10 ms from their start. It starts to time
// any other call that is still in flight 10 ms later, so a slow call may lack its first 10 ms.
//
// The page lists up to 500 connections, with curves for the 12 busiest. It has the 100 calls that
// have waited longest in each stage, and the 32 slowest that ended in the last 30 to 60 seconds.
func Handler() http.Handler {
	observe.Watching.Store(true)
	for _, c := range core.Conns.All() {
		c.Watch()
	}
	return http.HandlerFunc(serve)
}

func serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this page can only be read", http.StatusMethodNotAllowed)
		return
	}
	var body bytes.Buffer
	var err error
	query := r.URL.Query()
	switch format := query.Get("format"); {
	case format == "json" || format == "" && strings.HasPrefix(r.Header.Get("Accept"), "application/json"):
		header.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(take(r.Context()))
	case format == "":
		header.Set("Content-Type", "text/html; charset=utf-8")
		err = render(&body, take(r.Context()), query.Has("live"))
	default:
		http.Error(w, "the only format is json", http.StatusBadRequest)
		return
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = body.WriteTo(w) // the reader has left
}
