package serde_test

import (
	"bytes"
	"fmt"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/protobuf/proto"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
	"github.com/verbatim-rpc/verbatim/test/putpb"
)

func benchmarkPut(size int) *fixture.Put {
	return &fixture.Put{Key: "users/1234567", Value: bytes.Repeat([]byte{1}, size), Version: 42, Sync: true}
}

func BenchmarkBuild(b *testing.B) {
	for _, size := range []int{64, 4 << 10, 1 << 20, 64 << 20} {
		m := benchmarkPut(size)
		b.Run(fmt.Sprintf("bytes=%d/serde", size), func(b *testing.B) {
			var builder serde.Builder
			build(b, &builder, m) // let it grow
			for b.Loop() {
				if _, err := builder.Build(m); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(fmt.Sprintf("bytes=%d/upstream-reused", size), func(b *testing.B) {
			builder := flatbuffers.NewBuilder(size + 128)
			upstreamBuildPut(builder, m) // touch its pages
			for b.Loop() {
				builder.Reset()
				builder.Finish(upstreamBuildPut(builder, m))
			}
		})
		b.Run(fmt.Sprintf("bytes=%d/upstream-fresh", size), func(b *testing.B) {
			for b.Loop() {
				builder := flatbuffers.NewBuilder(size + 128)
				builder.Finish(upstreamBuildPut(builder, m))
			}
		})
		peer := &putpb.Put{Key: m.Key, Value: m.Value, Version: m.Version, Sync: m.Sync}
		b.Run(fmt.Sprintf("bytes=%d/protobuf-reused", size), func(b *testing.B) {
			buf := bytes.Repeat([]byte{1}, size+128) // touch its pages
			for b.Loop() {
				if _, err := (proto.MarshalOptions{}).MarshalAppend(buf[:0], peer); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(fmt.Sprintf("bytes=%d/protobuf-fresh", size), func(b *testing.B) {
			for b.Loop() {
				if _, err := proto.Marshal(peer); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkVerify(b *testing.B) {
	for _, size := range []int{64, 64 << 20} {
		buf := marshal(b, benchmarkPut(size))
		b.Run(fmt.Sprintf("bytes=%d", size), func(b *testing.B) {
			for b.Loop() {
				if _, err := fixture.VerifyPut(buf); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkRead(b *testing.B) {
	v := verify(b, fixture.VerifyPut, marshal(b, benchmarkPut(64)))
	for b.Loop() {
		if len(v.KeyBytes())+len(v.Value())+int(v.Version()) != 119 || !v.Sync() {
			b.Fatal("read the wrong values")
		}
	}
}
