package verbs

// An Op is what a Send does.
type Op uint8

// The operations. The Gather of a READ or a WRITE is one SGE. A queue pair of a soft device
// does only the one that it did first.
const (
	OpSend Op = iota
	OpWrite
	OpRead
)

// A Remote is a place in memory that a peer has exposed.
type Remote struct {
	Address uint64 `json:"address,string"`
	Key     uint32 `json:"key"`
}

// An Exposer is a Device that has RDMA READ and WRITE.
type Exposer interface {
	// NewDomain is a command, as are the methods of what it makes.
	NewDomain() (Domain, error)
	// MaxReads bounds Connection.Reads.
	MaxReads() int
}

// A Domain is a protection domain for one peer. Only a queue pair that is made with it takes
// READs and WRITEs, and only for the domain's own memory. Such a queue pair posts nothing.
type Domain interface {
	// Expose gives b addresses from lowest on, or up to 1 GiB later. A NIC may give it the key of
	// a region that has been closed, so only its addresses keep out what is still on its way to that one.
	Expose(b []byte, lowest uint64, readable, writable bool) (RemoteMR, error)
	// Close must follow that of its queue pairs and regions.
	Close() error
}

// A RemoteMR is memory that a Domain exposes.
type RemoteMR interface {
	// Start is the place of its first byte.
	Start() Remote
	// Close returns when the device has stopped using the memory. A queue pair that is then
	// asked for it goes to the error state, and so does its peer.
	Close() error
}
