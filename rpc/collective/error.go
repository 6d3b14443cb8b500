package collective

import (
	"context"
	"errors"
	"fmt"
)

// An Error says why a job has ended. Every rank gets one, from its current call and all later ones.
// It wraps [ErrLost], [ErrMismatch], [ErrClosed], or the error of the context that ended.
type Error struct {
	// Rank is the one at fault. Of two that disagree it is the higher, and the text names both.
	Rank int

	kind failureKind
	text string
}

// The causes that an [Error] may wrap.
var (
	// ErrLost says that a rank, or its switch, died or could not be reached.
	ErrLost = errors.New("a rank was lost")
	// ErrMismatch says that ranks made different calls, or that one made an impossible call.
	ErrMismatch = errors.New("the ranks' calls do not match")
	// ErrClosed says that a rank closed its Comm before the operation was complete.
	ErrClosed = errors.New("a rank closed its Comm")
)

func (e *Error) Error() string { return fmt.Sprintf("collective: rank %d: %s", e.Rank, e.text) }

// Unwrap returns the cause.
func (e *Error) Unwrap() error {
	switch e.kind {
	case mismatched, misused:
		return ErrMismatch
	case left:
		return ErrClosed
	case late:
		return context.DeadlineExceeded
	case canceled:
		return context.Canceled
	}
	return ErrLost
}

func (e *Error) note() note { return note{Failure: &failureNote{e.Rank, e.kind, e.text}} }

type failureKind string

const (
	lost       failureKind = "lost"
	mismatched failureKind = "mismatch"
	misused    failureKind = "misuse"
	left       failureKind = "closed"
	late       failureKind = "deadline"
	canceled   failureKind = "canceled"
)

// A failureNote is an Error on its way to the other ranks.
type failureNote struct {
	Rank int         `json:"rank"`
	Kind failureKind `json:"kind"`
	Text string      `json:"text"`
}
