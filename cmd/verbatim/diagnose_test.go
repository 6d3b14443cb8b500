package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// The tests of cmd/internal/diagnose have real processes and their faults.

func TestDiagnoseTakesPagesWithCare(t *testing.T) {
	pages := map[string]string{
		"/html": "<html>", "/other": "{}", "/later": `{"format": 2}`, "/stage": `{"format": 1, "calls": [{"wait": {"stage": "x"}}]}`,
		"/escape": fmt.Sprintf(`{"format": 1, "calls": [{"method": "a\u001b[2J\nb\u009bc", "wait": {"stage": "handler", "for_ns": %d}}]}`, time.Hour),
		"/long":   `{"format": 1, "calls": [{}` + strings.Repeat(",{}", 10_000) + "]}",
		"/odd":    `{"format": 1, "calls": [{}], "groups": [{}], "methods": [{"times_ns": {"queue": -1}}], "ranks": [{"rank": -4, "ranks": -1}, {}]}`,
	}
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if page, ok := pages[r.URL.Path]; ok {
			fmt.Fprint(w, page)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer srv.Close()
	for args, want := range map[string]string{
		srv.URL:                        "it answers 404 Not Found; mount debug.Handler",
		srv.URL + "/html":              "not a page of rpc/debug",
		srv.URL + "/other":             "not a page of rpc/debug",
		srv.URL + "/later":             "upgrade it",
		srv.URL + "/stage":             `no stage "x"`,
		srv.URL + "/escape":            "The handler of a [2J b c is slow",
		srv.URL + "/escape --json":     `{"cause":"slow-handler","sentence":"The handler of a\u001b[2J\nb\u009bc is slow`,
		srv.URL + "/long":              "not a page of rpc/debug",
		srv.URL + "/odd":               "Nothing is wrong.\n  - ",
		srv.URL + "/odd " + srv.URL:    "1 of the 2 processes could not be",
		"rc://127.0.0.1:1":             "is not the URL of a page",
		serveNotes(t).Addr():           "and not that of the calls",
		srv.URL + "/odd --timeout 1ms": "at least 2s",
	} {
		if got := toolOutput(t, "", append([]string{"diagnose", "--watch", "0"}, strings.Fields(args)...)...); !strings.Contains(got, want) {
			t.Errorf("%s\n\tgot  %q\n\twant %q", args, got, want)
		}
	}
}
