package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"
)

func TestPull(t *testing.T) {
	const count, size = 64, 16 << 10
	ctx, cancel := context.WithCancel(t.Context())
	lines, out := io.Pipe()
	served := make(chan error, 1)
	go func() {
		served <- serve(ctx, out, "127.0.0.1:0", count, size)
		_ = out.Close()
	}()
	line, _ := bufio.NewReader(lines).ReadString('\n')
	address := strings.TrimSpace(strings.TrimPrefix(line, banner))
	for _, scheme := range []string{"auto://", "rc://", "tcp://"} {
		if err := pull(ctx, io.Discard, scheme+address, count, size); err != nil {
			t.Errorf("%s: %v", scheme, err)
		}
	}
	if err := pull(ctx, io.Discard, address, count, size/2+size); err == nil {
		t.Error("blocks of another size passed for the right ones")
	}
	cancel()
	if err := <-served; err != nil {
		t.Error(err)
	}
}
