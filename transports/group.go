package transports

// A Membership says where a member's calls stand in their sender's sequence.
type Membership struct {
	// Sender is a random number that names one group of one process.
	Sender uint64
	// Epoch counts the times that this member has joined that group, from 1.
	Epoch uint64
	// First is the number of the epoch's first call. A group numbers its calls from
	// 1, so a member whose First is higher may have missed some.
	First uint64
}
