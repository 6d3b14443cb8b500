package verbstest

import (
	"syscall"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Profile is what one driver allows, as its sources in rdma-core and Linux have it. A
// limit that comes from the firmware is left at the fake's default.
type Profile struct {
	Name string
	FakeConfig
	// Refusal is errno after a queue pair has asked for too much, or 0 if the provider sets none.
	Refusal syscall.Errno
}

const gigabit cc.Rate = 1e9 / 8

// Profiles are those of the drivers that most machines with RoCE have.
var Profiles = []Profile{
	// mlx5_calc_send_wqe in providers/mlx5/verbs.c, for work queue entries of 512 bytes. More
	// fits inline, but no transport asks for it.
	{"mlx5", FakeConfig{SendSGEs: 30, Inline: 256, Rate: 400 * gigabit}, syscall.EINVAL},
	// bnxt_re_get_sq_slots in providers/bnxt_re/verbs.c, with the six SGEs of qplib_sp.c. Of a
	// source queue pair's top byte, bnxt_re_fill_ud_cqe keeps the bits 0x18.
	{"bnxt_re", FakeConfig{SendSGEs: 6, Inline: 96, LostQPBits: 0xe70000, Rate: 100 * gigabit}, 0},
	// hw/irdma/user.h, for the E810. The provider has shared receive queues only for later ones.
	{"irdma", FakeConfig{SendSGEs: 13, Inline: 101, MaxCQDepth: 1<<20 - 2, NoSRQ: true, Rate: 100 * gigabit}, syscall.EINVAL},
	// hw/erdma/erdma_verbs.h, and erdma_context_ops in providers/erdma/erdma.c.
	{"erdma", FakeConfig{SendSGEs: 6, Inline: 96, MaxQueueDepth: 8192, NoSRQ: true, NoRoutes: true, Rate: 25 * gigabit}, syscall.EINVAL},
}
