package rxe

import (
	"encoding/gob"
	"io"
	"sync"
	"syscall"
)

// portName names the virtio port between the host and the guest.
const portName = "verbatim"

// A message goes over the port. The guest says booted, and gets the job; it
// says started, then data flows both ways, and it ends with exited or failed.
type message struct {
	Kind   kind
	Data   []byte
	Status int
	Job    *job
}

type kind int

const (
	booted kind = iota + 1
	work
	started
	stdin // without data, the end of it
	stdout
	stderr
	exited
	failed // Data says why
)

// A job is what the guest is to do.
type job struct {
	Path      string
	Args, Env []string
	Folder    string
	Hostname  string
	// OneStream says that stdout and stderr are one file, so order matters.
	OneStream bool

	Shares  []string
	User    *syscall.Credential
	Memlock int64
	Linked  bool
	Loss    float64
}

// A channel is either end of the port. Any goroutine may send.
type channel struct {
	decoder *gob.Decoder

	mu      sync.Mutex
	encoder *gob.Encoder
}

func newChannel(port io.ReadWriter) *channel {
	return &channel{decoder: gob.NewDecoder(port), encoder: gob.NewEncoder(port)}
}

func (c *channel) send(m message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.encoder.Encode(m)
}

func (c *channel) receive() (m message, err error) {
	err = c.decoder.Decode(&m)
	return m, err
}

// forward sends what r holds, until it ends or the other side is gone.
func (c *channel) forward(stream kind, r io.Reader) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := r.Read(buffer)
		if n > 0 && c.send(message{Kind: stream, Data: buffer[:n]}) != nil || err != nil {
			return
		}
	}
}

// shellStatus is the status that a shell would give.
func shellStatus(s syscall.WaitStatus) int {
	if s.Signaled() {
		return 128 + int(s.Signal())
	}
	return s.ExitStatus()
}
