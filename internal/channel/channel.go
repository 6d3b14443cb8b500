// Package channel has the operations on channels that must not wait.
package channel

// Signal wakes whoever receives from c, unless a signal is there already.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Closed reports whether c, on which nothing is sent, has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
