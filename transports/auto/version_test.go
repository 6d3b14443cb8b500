package auto_test

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
)

// speakVersion1 sends the first bytes of an end of version 1, and returns the error that it
// is told before the peer hangs up.
func speakVersion1(socket net.Conn) (told string) {
	defer socket.Close()
	const magic, first = "VERBATIM", `{"version":1,"transport":"tcp","limits":{"max_message":268435456},"body":{}}`
	_, _ = socket.Write(append(binary.LittleEndian.AppendUint32([]byte(magic), uint32(len(first))), first...))
	all, _ := io.ReadAll(socket)
	var envelope struct{ Error string }
	for rest := all[min(len(magic), len(all)):]; len(rest) > 4; {
		end := 4 + int(binary.LittleEndian.Uint32(rest))
		_ = json.Unmarshal(rest[4:end], &envelope)
		rest = rest[end:]
	}
	return envelope.Error
}

func TestAnOlderClientIsToldBothVersions(t *testing.T) {
	const want = "the client speaks version 1 of Verbatim's protocol, and the server version 2"
	synctest.Test(t, func(t *testing.T) { // in real time, Accept has only a second to tell it
		near, far := net.Pipe()
		told := make(chan string)
		go func() { told <- speakVersion1(far) }()
		_, _, err := auto.Accept(t.Context(), near, sound())
		if told := <-told; err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(told, want) {
			t.Errorf("Accept gave %v, and the client was told %q", err, told)
		}
	})
}

func TestAnOlderServerIsTriedOnce(t *testing.T) {
	const want = "the client speaks version 2 of Verbatim's protocol, and the server version 1"
	conntest.CheckLeaks(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	var tries atomic.Int32
	told := make(chan string, 8)
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			tries.Add(1)
			told <- speakVersion1(socket)
		}
	}()
	for _, scheme := range []string{"auto", "rc", "ud", "tcp"} {
		_, _, err := auto.Dial(t.Context(), parse(t, scheme+"://"+listener.Addr().String(), sound()))
		if told := <-told; err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(told, want) {
			t.Errorf("%s gave %v, and the server was told %q", scheme, err, told)
		}
		if n := tries.Swap(0); n != 1 {
			t.Errorf("%s tried %d times", scheme, n)
		}
	}
}
