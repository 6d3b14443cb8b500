// Package putpb is protobuf's side of serde's benchmarks: the same message as their
// table Put, in the code that protoc-gen-go writes for it.
package putpb

//go:generate go run ../../cmd/internal/bench/protoc.go put
