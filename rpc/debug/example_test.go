package debug_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/verbatim-rpc/verbatim/rpc/debug"
)

func ExampleHandler() {
	mux := http.NewServeMux()
	mux.Handle("/debug/verbatim/", debug.Handler())
	pages := httptest.NewServer(mux) // a program would call http.ListenAndServe("localhost:6060", mux)
	defer pages.Close()

	response, err := http.Get(pages.URL + "/debug/verbatim/?format=json")
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	var page struct{ Format int }
	if err := json.NewDecoder(response.Body).Decode(&page); err != nil {
		panic(err)
	}
	fmt.Println(response.Status, "in format", page.Format)
	// Output: 200 OK in format 1
}
