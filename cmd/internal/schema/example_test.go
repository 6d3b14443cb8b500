package schema_test

import (
	"fmt"
	"log"
	"testing/fstest"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

func ExampleLoader_Load() {
	files := fstest.MapFS{
		"kv.fbs":  {Data: []byte("namespace kv; table Put { key: string; copies: ubyte = 3; }")},
		"bad.fbs": {Data: []byte("table Put { key: strng; }")},
	}
	loader := schema.Loader{ReadFile: files.ReadFile}
	s, err := loader.Load("kv.fbs")
	if err != nil {
		log.Fatal(err)
	}
	put := s.Files[0].Tables[0]
	for _, f := range put.Fields {
		fmt.Println(put.FullName(), f.ID, f.Name, f.Type.Base)
	}

	_, err = loader.Load("bad.fbs")
	fmt.Println(err)
	// Output:
	// kv.Put 0 key string
	// kv.Put 1 copies uint8
	// bad.fbs:1:18: unknown type strng; did you mean string?
}
