//go:build !linux

package rxe

import (
	"context"
	"errors"
)

var errUnsupported = errors.New("rxe is part of the Linux kernel: on this system, use the soft device (device=soft)")

// Up fails on this system.
func Up(context.Context, string) (Link, error) { return Link{}, errUnsupported }

// Down fails on this system.
func Down(string) (Link, error) { return Link{}, errUnsupported }

// Run fails on this system.
func Run(context.Context, Config) (int, error) { return 0, errUnsupported }

// Guest fails on this system.
func Guest() error { return errUnsupported }
