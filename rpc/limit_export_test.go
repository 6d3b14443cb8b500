package rpc

// LeaveCallMemory fills all but room of what an idle server's calls may hold.
func LeaveCallMemory(s *Server, room int64) { s.callMemory.Store(s.cfg.maxMemory - room) }

// ReplyMemory is what a server has taken of its budget for replies.
func ReplyMemory(s *Server) int64 { return s.replies.Used() + s.largeReplies.Load() }
