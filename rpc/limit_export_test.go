package rpc

// LeaveCallMemory fills all but room of what an idle server's calls may hold.
func LeaveCallMemory(s *Server, room int64) { s.callMemory.Store(s.cfg.maxMemory - room) }
