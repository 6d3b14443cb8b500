package rdma

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
)

// Soft-RoCE ends an RC queue pair that sends while its interface is down: finding no route is a
// local error to it (rxe_requester, rxe_prepare), and the port's event comes only afterwards. What
// the queue pair had half received is lost, so both ends must start theirs again. They agree
// on that over TCP, in the watch's goroutine.

// A Resumer is a Link that can do so. Its methods are called outside the driver's lock.
type Resumer interface {
	// Suspend leaves the queue pairs unconnected. It may be called again at any step.
	Suspend() (Position, error)
	// Reconnect connects them again, and sends nothing yet.
	Reconnect(own, peer Position) error
	// Resume sends again what the peer lacks, and goes on.
	Resume()
}

// A Position is how many SENDs an end has received on each queue pair, and the number of its next packet.
type Position struct {
	Records, Chunks uint64
	PSN             uint32
}

// broken is [Events.Broken].
func (w *watch) broken() bool {
	running := w.running()
	if running {
		go w.askToSuspend()
	}
	return running
}

// askToSuspend is also the answer to the peer's asking, so each end does it once however they race.
func (w *watch) askToSuspend() {
	w.asking.Lock()
	defer w.asking.Unlock()
	if !w.asked {
		w.asked = true
		w.write(suspend)
	}
}

// resume tries until both ends have connected, since a port may still be down.
func (w *watch) resume(poll func()) error {
	w.askToSuspend()
	for start := time.Now(); ; {
		time.Sleep(time.Until(w.resumedAt.Add(MaxTimeout)))
		w.resumedAt = time.Now()
		own, err := w.resumer.Suspend()
		if err != nil {
			return err
		}
		var peer Position
		if err := w.exchange(poll, position, own, &peer); err != nil {
			return err
		}
		failure := w.resumer.Reconnect(own, peer)
		var peerConnected bool
		if err := w.exchange(poll, connected, failure == nil, &peerConnected); err != nil {
			return err
		}
		if failure == nil && peerConnected {
			break
		}
		if failure == nil {
			failure = errors.New("its device cannot connect")
		}
		if time.Since(start) >= w.timeout {
			return fmt.Errorf("%w: the peer answers over TCP, but %w", transports.ErrDeadPath, failure)
		}
	}
	w.asking.Lock()
	w.asked = false
	w.asking.Unlock()
	w.resumer.Resume()
	return nil
}

// exchange sends one step's value, and reads the peer's.
func (w *watch) exchange(poll func(), step byte, own, peer any) error {
	message, _ := binary.Append([]byte{step}, binary.LittleEndian, own) // it has a fixed size
	w.write(message...)
	if err := w.await(poll, step); err != nil {
		return err
	}
	return lostPeer(binary.Read(w.socket, binary.LittleEndian, peer))
}
