package driver

import "github.com/verbatim-rpc/verbatim/internal/spin"

// Engine implements [spin.Link].
func (l *Link) Engine() spin.Engine {
	l.Do(func() {
		if l.serving {
			l.serving = false
			l.driver.serving.Add(-1)
		}
	})
	return spun{l.driver}
}

// spun is a driver as a goroutine sees it that polls several.
type spun struct{ *Driver }

func (d spun) Enter() { d.waiters.Add(1) }
func (d spun) Exit()  { d.waiters.Add(-1) }

func (d spun) Take() bool {
	if !d.take() {
		d.asked.Store(true)
		return false
	}
	d.sparse = false
	d.settle()
	return true
}

// Turn runs no job itself, since its goroutine could not be replaced.
func (d spun) Turn() bool {
	now, active := d.turn(true)
	d.putOff(now)
	for d.next < len(d.events) {
		if job := d.dispatch(); job != nil {
			d.launch(job)
		}
	}
	return active || d.queued.Load()
}

func (d spun) Release(parking bool) {
	now := d.polledAt
	if d.deadline <= now || d.queued.Load() {
		now, _ = d.turn(false)
	}
	if !d.letGo(now, parking, 1) {
		d.handOff()
	}
}
