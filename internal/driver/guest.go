package driver

import "github.com/verbatim-rpc/verbatim/transports"

// send queues a message, and sends it at once if nobody is polling.
func (d *Driver) send(c *Conn, out *transports.Outgoing) {
	if d.submit(op{conn: c, out: out}) {
		if now, _ := d.turn(false); !d.letGo(now, false, 0) {
			d.handOff()
		}
	}
}

// wait implements transports.Conn.Wait.
func (d *Driver) wait(c *Conn, stream transports.StreamID, ready, cancel <-chan struct{}) bool {
	if len(ready) == 0 {
		defer d.waiters.Add(-1)
		if d.enter() && !d.pollForSelf(c, stream, ready, cancel) {
			d.handOff()
		}
	}
	if cancel == nil || len(ready) > 0 {
		<-ready
		return true
	}
	select {
	case <-ready:
		return true
	case <-cancel:
		return false
	}
}

// enter counts a waiter, and takes the token for it if that is free.
func (d *Driver) enter() (took bool) {
	d.q.Lock()
	defer d.q.Unlock()
	d.waiters.Add(1)
	if d.taken || d.closed {
		return false
	}
	d.disarm()
	d.taken = true
	return true
}

// pollForSelf polls while all that arrives is for this stream. It reports
// whether it let go of the token; if not, the pump must have it. A guest never
// runs a job, since it could not be replaced.
func (d *Driver) pollForSelf(c *Conn, stream transports.StreamID, ready, cancel <-chan struct{}) bool {
	d.spin.reset()
	for {
		now, active := d.turn(true)
		for d.next < len(d.events) {
			if e := &d.events[d.next]; e.conn != c || e.message.Stream != stream || e.kind > eventReset {
				return false
			}
			if job := d.dispatch(); job != nil {
				launch(job)
			}
		}
		if d.putOff(now); active {
			d.spin.progress(now)
		}
		switch {
		case len(ready) > 0 || closed(cancel):
			if d.deadline <= now {
				now, _ = d.turn(false)
			}
			return d.letGo(now, false, 1)
		case !active && !d.spin.wait(now, d.deadline) && d.letGo(now, true, 0):
			return true
		}
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
