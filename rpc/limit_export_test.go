package rpc

import (
	"slices"
	"time"
)

// LeaveCallMemory fills all but room of what an idle server's calls may hold.
func LeaveCallMemory(s *Server, room int64) { s.callMemory.Store(s.cfg.maxMemory - room) }

// ReplyMemory is what a server has taken of its budget for replies.
func ReplyMemory(s *Server) int64 { return s.replies.Used() + s.largeReplies.Load() }

// SetLinger replaces drainLinger. Call it before Shutdown.
func SetLinger(s *Server, d time.Duration) { s.linger = d }

// RequestsWait reports whether a request waits for room in the server's budget.
func RequestsWait(s *Server) bool {
	return slices.ContainsFunc(s.warden.conns(), func(c *serverConn) bool { return c.account().Wanting })
}

// RepliesWait reports whether a reply or a call waits for room for replies.
func RepliesWait(s *Server) bool {
	return slices.ContainsFunc(s.warden.conns(), func(c *serverConn) bool { return c.replies.claims.Load() > 0 })
}
