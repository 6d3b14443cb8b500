package diagnose

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"unicode"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// FuzzSnapshots takes any two pages for those of two processes, and for one of them at two times.
// There must always be a finding, and nothing in its text may steer a terminal.
func FuzzSnapshots(f *testing.F) {
	const client, server = `"side":"client","client":"c:1","server":"s:2"`, `"side":"server","client":"c:1","server":"s:2"`
	f.Add(`{"format":1,"name":"\u001b[2J","connections":[{`+client+`,"way":"rc","packets":1000,"retransmissions":90,"silent_ns":1000000000}],`+
		`"calls":[{`+client+`,"method":"/m","times_ns":{"credit":900000000},"wait":{"stage":"credit","at":"client","for_ns":900000000,"cause":"c"}}],`+
		`"slowest":[{`+client+`,"method":"/m","times_ns":{"handler":900000000}}],"methods":[{`+client+`,"name":"/m","calls":3,"times_ns":{"queue":900000000}}]}`,
		`{"format":1,"connections":[{`+server+`,"way":"rc","duplicates":4}],"quotas":[{`+server+`,"limit":9,"used":9,"uses":{"requests":9},"waiting":1}],`+
			`"calls":[{`+server+`,"stream":true,"held":5,"wait":{"stage":"quota","at":"server","for_ns":900000000}}]}`)
	rank := func(rank, before, took string) string {
		operation := `{"number":1,"name":"allreduce","before_ns":` + before + `,"took_ns":` + took + `}`
		return `"ranks":[{"job":"j","rank":` + rank + `,"ranks":2,"operations":[` + operation + `,` + strings.Replace(operation, `:1,`, `:2,"unfinished":true,`, 1) +
			`],"flows":[{"to":0,"packets":100,"retransmissions":20}]}]}`
	}
	f.Add(`{"format":1,"groups":[{"mode":"chain","position":9,"members":[{"target":"a","state":"up","answers":9},`+
		`{"target":"b","address":"s:2","state":"down","lag_ns":900000000,"answers":9,"lateness_ns":900000000,"out":true}]}],`+rank("0", "5000000", "900000000"),
		`{"format":1,`+rank("1", "900000000", "5000000"))
	f.Fuzz(func(t *testing.T, first, second string) {
		read := func(page string) *snapshot.Process {
			p, _ := decode(&http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(page))}) // it is then a source that could not be read
			return p
		}
		a, b := read(first), read(second)
		for _, sources := range [][]diagnosis.Source{{{Name: "a", Now: a}, {Name: "b", Now: b}}, {{Name: "a", Earlier: b, Now: a}}} {
			report := diagnosis.Analyse(diagnosis.Input{Sources: sources, Slow: diagnosis.DefaultSlow})
			var text strings.Builder
			err := Print(&text, report)
			if err != nil || report.Cause == "" || report.Sentence == "" || strings.ContainsFunc(text.String(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
				t.Errorf("the cause is %q, and it printed %q, %v", report.Cause, &text, err)
			}
		}
	})
}
