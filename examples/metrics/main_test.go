package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// Each name in the manual's queries must be one that Prometheus is given.
func TestTheManualsQueriesHaveTheirSeries(t *testing.T) {
	manual, err := os.ReadFile("../../docs/observability.md")
	names := regexp.MustCompile(`\b(verbatim|rpc)_\w+`).FindAllString(string(manual), -1)
	if len(names) < 5 {
		t.Fatalf("the manual names %q: %v", names, err)
	}
	registry := prometheus.NewRegistry() // the default one would keep the exporter of an earlier run
	prometheus.DefaultRegisterer, prometheus.DefaultGatherer = registry, registry
	pages, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, pages) }()
	scrape := func() string {
		response, err := http.Get("http://" + pages.Addr().String() + "/metrics")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return string(text)
	}
	testutil.Eventually(t, "a client's call to be measured", func() bool { return strings.Contains(scrape(), "rpc_client_call_duration_seconds_count") })
	// That scrape may have read other series before the call had ended.
	scraped := scrape()
	cancel()
	if err := <-ended; err != nil {
		t.Error(err)
	}
	for _, name := range names {
		if !regexp.MustCompile(`\b` + name + `\b`).MatchString(scraped) {
			t.Errorf("there is no %s", name)
		}
	}
}
