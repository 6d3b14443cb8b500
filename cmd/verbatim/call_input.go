package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pipePatience bounds the wait for input that nobody has asked for. Ssh and many other programs
// give a command a pipe that they neither write to nor close.
const pipePatience = 2 * time.Second

// hasInput reports whether in is a file, or a pipe that has data or ends within patience.
func hasInput(in io.Reader, patience time.Duration, warnings io.Writer) bool {
	file, ok := in.(*os.File)
	if !ok {
		return true
	}
	info, err := file.Stat()
	if err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
		return err == nil && info.Mode().IsRegular()
	}
	ready := 0
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		ready, err = unix.Poll([]unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLIN}}, int(patience.Milliseconds()))
	}
	if ready < 1 {
		fmt.Fprintf(warnings, "verbatim: warning: no input came in %v, so the request is empty; give - to wait for input, or '{}' to wait for none\n", patience)
	}
	return ready > 0
}
