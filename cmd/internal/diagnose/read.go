// Package diagnose reads the pages of package rpc/debug, and prints what a diagnosis makes of them.
package diagnose

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

const (
	defaultPath = "/debug/verbatim/"
	maxSnapshot = 32 << 20
	maxReaders  = 128
	// maxRows is far above what a page lists of connections and calls. The analysis compares them in pairs.
	maxRows = 10_000
)

// A Reader reads each page twice, so that recent counts can be told from old ones.
type Reader struct {
	// Watch is the time between the two, and Timeout bounds each.
	Watch, Timeout time.Duration
	TLS            *tls.Config
}

// Read returns a source for each address. Those that could not be read have an error each, unless
// their process is merely silent.
func (r Reader) Read(ctx context.Context, addresses []string) (sources []diagnosis.Source, failures []error, _ error) {
	var pages []*url.URL
	for _, address := range addresses {
		page, err := r.parse(address)
		if err != nil {
			return nil, nil, err
		}
		pages = append(pages, page)
	}
	client := r.client()

	sources, errs := make([]diagnosis.Source, len(pages)), make([]error, len(pages))
	readAll := func(first bool) {
		var readers sync.WaitGroup
		turns := make(chan struct{}, maxReaders)
		for i, page := range pages {
			if s := &sources[i]; first || s.Now != nil {
				turns <- struct{}{}
				readers.Go(func() {
					s.Name, s.Earlier = page.Host, s.Now
					s.Now, s.Silent, errs[i] = r.read(ctx, client, page)
					<-turns
				})
			}
		}
		readers.Wait()
	}
	watched := time.After(r.Watch)
	readAll(true)
	if r.Watch > 0 {
		select {
		case <-watched:
		case <-ctx.Done():
		}
		readAll(false)
	}
	for i, err := range errs {
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", pages[i].Redacted(), err))
		}
	}
	return sources, failures, ctx.Err()
}

// client takes no proxy, which would answer in place of a process that is frozen.
func (r Reader) client() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: r.TLS, DisableKeepAlives: true}, CheckRedirect: onlyAddSlash}
}

// onlyAddSlash follows no redirect but that of [http.ServeMux] for a path that lacks its last slash.
// A process must not send the reader to an address that the user has not given.
func onlyAddSlash(next *http.Request, via []*http.Request) error {
	given, to := via[0].URL, next.URL
	if len(via) > 1 || to.Scheme != given.Scheme || to.Host != given.Host || to.Path != given.Path+"/" {
		return http.ErrUseLastResponse
	}
	return nil
}

// parse takes a page's URL, or only the host and port of one at the usual path.
func (r Reader) parse(address string) (*url.URL, error) {
	text := strings.TrimSpace(address)
	if !strings.Contains(text, "://") && r.TLS != nil {
		text = "https://" + text
	} else if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	page, err := url.Parse(text)
	if err != nil || page.Host == "" || page.Scheme != "http" && page.Scheme != "https" {
		return nil, fmt.Errorf("%q is not the URL of a page of rpc/debug, such as http://host:6060%s", address, defaultPath)
	}
	if page.Path == "" {
		page.Path = defaultPath
	}
	query := page.Query()
	query.Set("format", "json")
	page.RawQuery = query.Encode()
	return page, nil
}

func (r Reader) read(ctx context.Context, client *http.Client, page *url.URL) (_ *snapshot.Process, silent time.Duration, _ error) {
	var connected atomic.Bool
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectDone: func(_, _ string, err error) { connected.CompareAndSwap(false, err == nil) }})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return nil, 0, err
	}
	response, err := client.Do(request)
	switch {
	case errors.Is(err, context.DeadlineExceeded) && connected.Load():
		return nil, r.Timeout, nil
	case err != nil && connected.Load():
		return nil, 0, fmt.Errorf("%w; give the port of the HTTP server that has debug.Handler, and not that of the calls", errors.Unwrap(err))
	case err != nil:
		return nil, 0, errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	p, err := decode(response)
	return p, 0, err
}

func decode(response *http.Response) (*snapshot.Process, error) {
	const fix = "mount debug.Handler there, or give the path at which it is"
	if to, err := response.Location(); err == nil {
		return nil, fmt.Errorf("it redirects to %.200q, which is not followed; give the page's own URL", to.Redacted())
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answers %d %s; %s", response.StatusCode, http.StatusText(response.StatusCode), fix)
	}
	p := new(snapshot.Process)
	err := json.NewDecoder(io.LimitReader(response.Body, maxSnapshot)).Decode(p)
	switch {
	case p.Format > snapshot.Format:
		return nil, fmt.Errorf("its page has format %d, and this program reads %d; upgrade it", p.Format, snapshot.Format)
	case errors.Is(err, context.DeadlineExceeded):
		return nil, errors.New("its page did not arrive whole in time; raise --timeout")
	case err != nil:
		return nil, fmt.Errorf("it is not a page of rpc/debug of up to %d MiB (%w); %s", maxSnapshot>>20, err, fix)
	case p.Format < 1 || len(p.Connections)+len(p.Calls)+len(p.Slowest)+len(p.Methods) > maxRows:
		return nil, errors.New("it is not a page of rpc/debug; " + fix)
	}
	return p, nil
}
