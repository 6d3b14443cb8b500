package driver

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A blockingJob is taken for quick, and so runs on the poller.
type blockingJob struct {
	habit  transports.Habit
	finish chan struct{}
}

func (j *blockingJob) Habit() *transports.Habit { return &j.habit }
func (j *blockingJob) Run()                     { <-j.finish }

// It is tried several times, since the watchdog may take a turn in the poller's place.
func TestCallersAreWokenWhenALaterJobBlocksThePoller(t *testing.T) {
	d, _ := start(t, 0)
	for range 10 {
		ready, job := make(chan struct{}, 1), &blockingJob{finish: make(chan struct{})}
		d.Do(func() {
			d.emit(event{ready: ready})
			d.emit(event{job: job})
		})
		await(t, ready, "a caller's reply")
		close(job.finish)
	}
}
