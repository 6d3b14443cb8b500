package verbstest

// maxAccesses bounds what a device remembers for Claim.
const maxAccesses = 1 << 12

// Counters tell what has happened on a device.
type Counters struct {
	// Sends and Receives count messages that left and that landed.
	Sends, Receives int
	// Reads and Writes count those that a peer did to its memory.
	Reads, Writes int
	// Posts counts calls that posted requests, each of which rings a doorbell.
	Posts       int
	Completions int
	// Copied counts the bytes that were sent and received, less those of [FakeDevice.Claim].
	// The processor has to copy what the device moves from or to memory of a transport's own.
	Copied int
	// QueueFull counts posts that were refused with verbs.ErrQueueFull.
	QueueFull int
	// NotReady counts messages that came when no receive was posted: each an
	// RNR NAK on RC, and a lost datagram on UD.
	NotReady int
	// Delayed counts the times that [FakeDevice.DelayWrites] held one back.
	Delayed int
}

// Add adds times the other's counts.
func (c *Counters) Add(other Counters, times int) {
	c.Sends += times * other.Sends
	c.Receives += times * other.Receives
	c.Reads += times * other.Reads
	c.Writes += times * other.Writes
	c.Posts += times * other.Posts
	c.Completions += times * other.Completions
	c.Copied += times * other.Copied
	c.QueueFull += times * other.QueueFull
	c.NotReady += times * other.NotReady
	c.Delayed += times * other.Delayed
}

// Counters returns the totals since the device was made.
func (d *FakeDevice) Counters() Counters {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	return d.counters
}

// An access is memory that the device has read or written.
type access struct{ start, end uintptr }

func (d *FakeDevice) noteAccess(b []byte) {
	d.counters.Copied += len(b)
	if d.accesses.Len() == maxAccesses {
		d.accesses.Pop()
	}
	start, end := bounds(b)
	d.accesses.Push(access{start, end})
}

// Claim says that b is a message as the application has it. What the device itself has
// read or written of it since the last Claim no longer counts as copied.
func (d *FakeDevice) Claim(b []byte) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	start, end := bounds(b)
	for d.accesses.Len() > 0 {
		a := d.accesses.Pop()
		d.counters.Copied -= max(0, int(min(a.end, end))-int(max(a.start, start)))
	}
}
