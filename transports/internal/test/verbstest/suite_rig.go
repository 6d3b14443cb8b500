package verbstest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	// patience bounds the wait for what must happen.
	patience = testutil.Patience
	// quietTime is how long to watch for what must not happen. A stall can only
	// make such a check pass.
	quietTime = 20 * time.Millisecond
)

var usualLimits = verbs.Limits{SendDepth: 64, RecvDepth: 64, SendSGEs: 8, Inline: 64}

// A rig drives two devices from the test's goroutine.
type rig struct {
	*testing.T
	a, b   verbs.Device
	start  time.Time
	random *rand.ChaCha8
	ends   []*end
}

func newRig(t *testing.T, a, b verbs.Device) *rig {
	r := &rig{T: t, a: a, b: b, start: time.Now(), random: rand.NewChaCha8([32]byte{})}
	t.Cleanup(func() {
		for _, d := range r.devices() {
			if err := d.Close(); err != nil {
				t.Errorf("Close of the device: %v", err)
			}
		}
	})
	return r
}

// devices returns those that the test has not closed.
func (r *rig) devices() []verbs.Device {
	if r.b == nil {
		return []verbs.Device{r.a}
	}
	return []verbs.Device{r.a, r.b}
}

func (r *rig) now() cc.Time { return cc.Time(time.Second + time.Since(r.start)) }

func (r *rig) mtu() int { return min(r.a.Info().MTU, r.b.Info().MTU) }

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// turn lets both devices work, and polls nothing.
func (r *rig) turn() (traffic bool) {
	for _, d := range r.devices() {
		traffic = d.Receive(r.now()) || traffic
		d.Flush(r.now())
	}
	return traffic
}

// poll hands each waiting completion to its end.
func (r *rig) poll() (found bool) {
	r.Helper()
	var batch [16]verbs.Completion
	for _, e := range r.ends {
		for n := len(batch); n == len(batch); {
			var err error
			n, err = e.cq.Poll(batch[:])
			r.must(err)
			for _, c := range batch[:n] {
				owner := r.owner(e.cq, c)
				owner.done = append(owner.done, c)
				found = true
			}
		}
	}
	return found
}

func (r *rig) owner(cq verbs.CQ, c verbs.Completion) *end {
	r.Helper()
	for _, e := range r.ends {
		if e.cq == cq && e.Num() == c.QP {
			return e
		}
	}
	r.Fatalf("completion %+v names no queue pair of its completion queue", c)
	return nil
}

// step is one round of the user's loop. When idle it leaves the processor to
// the kernel, in which Soft-RoCE runs.
func (r *rig) step() {
	r.Helper()
	traffic := r.turn()
	if !r.poll() && !traffic && !r.due() {
		time.Sleep(50 * time.Microsecond)
	}
}

func (r *rig) deadline() cc.Time {
	deadline := cc.Never
	for _, d := range r.devices() {
		deadline = min(deadline, d.Deadline())
	}
	return deadline
}

func (r *rig) due() bool { return r.deadline() <= r.now() }

// until repeats step until done.
func (r *rig) until(what string, step func(), done func() bool) {
	r.Helper()
	for limit := time.Now().Add(patience); !done(); step() {
		if time.Now().After(limit) {
			for _, e := range r.ends {
				r.Logf("queue pair %d has completed %+v", e.Num(), e.done)
			}
			r.Fatalf("waited %v for %s", patience, what)
		}
	}
}

func repeatFor(d time.Duration, step func()) {
	for start := time.Now(); time.Since(start) < d; {
		step()
	}
}

// expectQuiet fails if any completion is left, or comes soon.
func (r *rig) expectQuiet() {
	r.Helper()
	repeatFor(quietTime, r.step)
	for _, e := range r.ends {
		if len(e.done) > 0 {
			r.Fatalf("unexpected completions: %+v", e.done)
		}
	}
}

// readable waits until a descriptor of one of the devices is.
func (r *rig) readable(timeout time.Duration, devices ...verbs.Device) bool {
	r.Helper()
	var fds []unix.PollFd
	for _, d := range devices {
		for _, fd := range d.Descriptors() {
			fds = append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
	}
	for {
		n, err := unix.Poll(fds, int((max(0, timeout)+time.Millisecond-1)/time.Millisecond))
		if !errors.Is(err, unix.EINTR) {
			r.must(err)
			return n > 0
		}
	}
}

// An end is a queue pair, and the completions that the test has not looked at.
type end struct {
	verbs.QP
	rig    *rig
	device verbs.Device
	cq     verbs.CQ
	done   []verbs.Completion
}

func (r *rig) newEnd(d verbs.Device, kind verbs.QPType, limits verbs.Limits) *end {
	r.Helper()
	cq, err := d.NewCQ(min(512, d.Info().MaxCQDepth))
	r.must(err)
	return r.newEndOn(d, verbs.QPConfig{Type: kind, CQ: cq, Limits: limits})
}

func (r *rig) newEndOn(d verbs.Device, config verbs.QPConfig) *end {
	r.Helper()
	qp, err := d.NewQP(config)
	r.must(err)
	e := &end{QP: qp, rig: r, device: d, cq: config.CQ}
	r.ends = append(r.ends, e)
	return e
}

// A tweak changes the usual connection.
type tweak func(*verbs.Connection)

func (e *end) connect(peer *end, tweaks ...tweak) {
	e.rig.Helper()
	c := verbs.Connection{
		Remote:   peer.device.Info().Address,
		RemoteQP: peer.Num(),
		SendPSN:  uint32(e.Num()) * 7919 & psnMask,
		RecvPSN:  uint32(peer.Num()) * 7919 & psnMask,
		MTU:      e.rig.mtu(),
		Timeout:  time.Second,
		Retries:  verbs.Forever,
	}
	for _, change := range tweaks {
		change(&c)
	}
	e.rig.must(e.Connect(c))
}

// pair connects an RC queue pair on each device.
func (r *rig) pair(tweaks ...tweak) (x, y *end) {
	r.Helper()
	x, y = r.newEnd(r.a, verbs.RC, usualLimits), r.newEnd(r.b, verbs.RC, usualLimits)
	x.connect(y, tweaks...)
	y.connect(x, tweaks...)
	return x, y
}

// memory returns n random bytes that the end's device can use.
func (e *end) memory(n int) verbs.SGE {
	e.rig.Helper()
	data := e.rig.bytes(n)
	if e.device.Info().Soft || n == 0 {
		return verbs.SGE{Data: data}
	}
	mr, err := e.device.Register(data)
	e.rig.must(err)
	return verbs.SGE{Data: data, Key: mr.Key()}
}

func (r *rig) bytes(n int) []byte {
	data := make([]byte, n)
	_, _ = r.random.Read(data) // never fails
	return data
}

func part(s verbs.SGE, from, to int) verbs.SGE {
	return verbs.SGE{Data: s.Data[from:to], Key: s.Key}
}

// signalled returns the send of one piece of memory, which may be empty.
func signalled(id uint64, s verbs.SGE) verbs.Send {
	if len(s.Data) == 0 {
		return verbs.Send{ID: id, Signaled: true}
	}
	return verbs.Send{ID: id, Gather: []verbs.SGE{s}, Signaled: true}
}

func (e *end) send(sends ...verbs.Send) {
	e.rig.Helper()
	if n, err := e.PostSend(sends); n != len(sends) || err != nil {
		e.rig.Fatalf("PostSend took %d of %d: %v", n, len(sends), err)
	}
}

func (e *end) recv(id uint64, into verbs.SGE) {
	e.rig.Helper()
	if n, err := e.PostRecv([]verbs.Recv{{ID: id, Into: into}}); n != 1 || err != nil {
		e.rig.Fatalf("PostRecv took %d of 1: %v", n, err)
	}
}

// take waits for the end's next n completions.
func (e *end) take(n int) []verbs.Completion {
	e.rig.Helper()
	e.rig.until("completions", e.rig.step, func() bool { return len(e.done) >= n })
	taken := e.done[:n]
	e.done = e.done[n:]
	return taken
}

// expect takes the next completion, and checks the fields that are always valid.
func (e *end) expect(id uint64, status verbs.Status) verbs.Completion {
	e.rig.Helper()
	c := e.take(1)[0]
	if c.ID != id || c.Status != status {
		e.rig.Fatalf("request %d completed with %q, want request %d with %q", c.ID, c.Status, id, status)
	}
	return c
}

func (e *end) expectSent(id uint64) {
	e.rig.Helper()
	if e.expect(id, verbs.Success).Received {
		e.rig.Fatalf("send %d completed as a receive", id)
	}
}

// expectMessage checks that the next completion is that of a receive, and that
// into holds want after a prefix of the given size.
func (e *end) expectMessage(id uint64, into verbs.SGE, prefix int, want []byte) verbs.Completion {
	e.rig.Helper()
	c := e.expect(id, verbs.Success)
	if !c.Received || c.Length != prefix+len(want) {
		e.rig.Fatalf("got %+v, want a receive of %d bytes", c, prefix+len(want))
	}
	if !bytes.Equal(into.Data[prefix:c.Length], want) {
		e.rig.Fatalf("receive %d holds other bytes than the %d that were sent", id, len(want))
	}
	return c
}

// transfer sends one message of n bytes and checks its arrival, and that the
// bytes after it are untouched.
func (e *end) transfer(to *end, n int) {
	e.rig.Helper()
	message, into := e.memory(n), to.memory(n+8)
	after := bytes.Clone(into.Data[n:])
	to.recv(1, into)
	e.send(signalled(2, message))
	to.expectMessage(1, into, 0, message.Data)
	e.expectSent(2)
	if !bytes.Equal(into.Data[n:], after) {
		e.rig.Fatalf("a message of %d bytes changed the bytes after it", n)
	}
}
