package verbs

// MulticastQP is the RemoteQP of a UD send whose Route leads to a multicast group.
const MulticastQP QPN = 0xffffff

// A Listener is a UD queue pair that can hear multicast groups.
type Listener interface {
	// Attach has the queue pair receive, until it is closed, what is sent to a group.
	// On RoCEv2 the group's GID is an IP multicast address.
	Attach(group Address) error
}
