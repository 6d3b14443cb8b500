//go:build ignore

// This program stands in for protoc: it describes the message to protoc-gen-go's
// generator, and writes the result.
package main

import (
	"log"
	"os"

	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/types/pluginpb"
)

const request = `
	file_to_generate: "verbatim/bench/put.proto"
	proto_file {
		name: "verbatim/bench/put.proto" package: "verbatim.bench" syntax: "proto3"
		options { go_package: "github.com/verbatim-rpc/verbatim/internal/bench/builders/putpb" }
		message_type {
			name: "Put"
			field { name: "key"     number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
			field { name: "value"   number: 2 label: LABEL_OPTIONAL type: TYPE_BYTES }
			field { name: "version" number: 3 label: LABEL_OPTIONAL type: TYPE_UINT64 }
			field { name: "sync"    number: 4 label: LABEL_OPTIONAL type: TYPE_BOOL }
		}
	}`

func main() {
	var req pluginpb.CodeGeneratorRequest
	check(prototext.Unmarshal([]byte(request), &req))
	plugin, err := protogen.Options{}.New(&req)
	check(err)
	code, err := gengo.GenerateFile(plugin, plugin.Files[0]).Content()
	check(err)
	check(os.WriteFile("put.pb.go", code, 0o666))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
