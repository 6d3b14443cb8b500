//go:build ignore

// This program stands in for protoc: given NAME, it hands the description in NAME.txtpb
// to protoc-gen-go's generator, and writes NAME.pb.go.
package main

import (
	"log"
	"os"

	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	request, err := os.ReadFile(os.Args[1] + ".txtpb")
	check(err)
	var req pluginpb.CodeGeneratorRequest
	check(prototext.Unmarshal(request, &req))
	plugin, err := protogen.Options{}.New(&req)
	check(err)
	code, err := gengo.GenerateFile(plugin, plugin.Files[0]).Content()
	check(err)
	check(os.WriteFile(os.Args[1]+".pb.go", code, 0o666))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
