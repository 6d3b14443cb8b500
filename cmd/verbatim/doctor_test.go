package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/doctor"
)

func TestDoctorKnowsAnHTTPPort(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	for _, scheme := range []string{"", "tcp://", "rc://"} {
		if got := toolOutput(t, "", "doctor", scheme+web.Listener.Addr().String()); !strings.Contains(strings.Join(strings.Fields(got), " "), "it answered in HTTP") {
			t.Errorf("got %s", got)
		}
	}
}

func TestDoctorFailsOnlyWithoutAConnection(t *testing.T) {
	t.Setenv("VERBATIM_GSO", "off") // a problem, but no failure
	for args, want := range map[string]error{"doctor --json": nil, "doctor --json no-port": exitStatus(1)} {
		var out bytes.Buffer
		root := newRootCommand()
		root.SetOut(&out)
		root.SetArgs(strings.Fields(args))
		if err := root.ExecuteContext(t.Context()); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", args, err, want)
		}
		var report doctor.Report
		if err := json.Unmarshal(out.Bytes(), &report); err != nil || len(report.Problems) == 0 || report.Works() != (want == nil) {
			t.Errorf("%s: %v\n%s", args, err, &out)
		}
	}
}
