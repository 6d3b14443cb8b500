//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import "structs"

// This file mirrors <infiniband/verbs.h> on 64-bit Linux, and a test compares
// the two. A tag gives a field's name in C. Fields that are not used are blank,
// and structs that only the library allocates stop after the last used one.

// A handle points to an object of the library that is never looked into.
type handle uintptr

// ibv_context
type cContext struct {
	_           structs.HostLayout
	_           [12]uintptr
	pollCQ      uintptr `c:"ops.poll_cq"`
	reqNotifyCQ uintptr `c:"ops.req_notify_cq"`
	_           [7]uintptr
	postSRQRecv uintptr `c:"ops.post_srq_recv"`
	_           [4]uintptr
	postSend    uintptr `c:"ops.post_send"`
	postRecv    uintptr `c:"ops.post_recv"`
	_           [5]uintptr
	_           int32
	asyncFD     int32 `c:"async_fd"`
	vectors     int32 `c:"num_comp_vectors"`
}

// ibv_comp_channel
type cChannel struct {
	_  structs.HostLayout
	_  uintptr
	fd int32 `c:"fd"`
}

// ibv_mr
type cMR struct {
	_    structs.HostLayout
	_    [4]uintptr
	_    uint32
	lkey uint32 `c:"lkey"`
	rkey uint32 `c:"rkey"`
}

// ibv_qp
type cQP struct {
	_   structs.HostLayout
	_   [6]uintptr
	_   uint32
	num uint32 `c:"qp_num"`
}

// ibv_device_attr
type cDeviceAttr struct {
	_              structs.HostLayout
	_              [12]uint64
	_              [4]uint32
	maxQPWR        int32 `c:"max_qp_wr"`
	_              uint32
	maxSGE         int32 `c:"max_sge"`
	_              [2]int32
	maxCQE         int32 `c:"max_cqe"`
	_              [2]int32
	maxReadsServed int32 `c:"max_qp_rd_atom"`
	_              [2]int32
	maxReads       int32 `c:"max_qp_init_rd_atom"`
	_              [14]int32
	maxSRQWR       int32 `c:"max_srq_wr"`
	_              [3]int32
}

// ibv_port_attr
type cPortAttr struct {
	_          structs.HostLayout
	state      uint32 `c:"state"`
	_          uint32
	activeMTU  uint32 `c:"active_mtu"`
	_          [2]uint32
	maxMessage uint32 `c:"max_msg_sz"`
	_          [2]uint32
	_          uint16
	lid        uint16 `c:"lid"`
	_          [10]uint8
	linkLayer  uint8    `c:"link_layer"`
	flags      uint8    `c:"flags"`
	_          [8]uint8 // newer headers have grown into these
}

// ibv_ah_attr
type cAHAttr struct {
	_            structs.HostLayout
	_            [0]uint64 // a GID's alignment
	dgid         [16]byte  `c:"grh.dgid"`
	_            uint32
	sgidIndex    uint8 `c:"grh.sgid_index"`
	hopLimit     uint8 `c:"grh.hop_limit"`
	trafficClass uint8 `c:"grh.traffic_class"`
	_            uint8
	dlid         uint16 `c:"dlid"`
	serviceLevel uint8  `c:"sl"`
	_            [2]uint8
	isGlobal     uint8 `c:"is_global"`
	port         uint8 `c:"port_num"`
}

// ibv_qp_cap
type cQPCap struct {
	_        structs.HostLayout
	sendWRs  uint32 `c:"max_send_wr"`
	recvWRs  uint32 `c:"max_recv_wr"`
	sendSGEs uint32 `c:"max_send_sge"`
	recvSGEs uint32 `c:"max_recv_sge"`
	inline   uint32 `c:"max_inline_data"`
}

// ibv_qp_init_attr
type cQPInitAttr struct {
	_      structs.HostLayout
	_      uintptr
	sendCQ handle `c:"send_cq"`
	recvCQ handle `c:"recv_cq"`
	srq    handle `c:"srq"`
	cap    cQPCap `c:"cap"`
	qpType uint32 `c:"qp_type"`
	_      int32
}

// ibv_srq_init_attr
type cSRQInitAttr struct {
	_     structs.HostLayout
	_     uintptr
	depth uint32 `c:"attr.max_wr"`
	sges  uint32 `c:"attr.max_sge"`
	_     uint32
}

// ibv_qp_attr
type cQPAttr struct {
	_               structs.HostLayout
	state           uint32 `c:"qp_state"`
	_               uint32
	pathMTU         uint32 `c:"path_mtu"`
	_               uint32
	qkey            uint32 `c:"qkey"`
	recvPSN         uint32 `c:"rq_psn"`
	sendPSN         uint32 `c:"sq_psn"`
	destQP          uint32 `c:"dest_qp_num"`
	access          uint32 `c:"qp_access_flags"`
	_               cQPCap
	path            cAHAttr `c:"ah_attr"`
	_               cAHAttr
	pkeyIndex       uint16 `c:"pkey_index"`
	_               [4]uint8
	maxRdAtomic     uint8 `c:"max_rd_atomic"`
	maxDestRdAtomic uint8 `c:"max_dest_rd_atomic"`
	minRNRTimer     uint8 `c:"min_rnr_timer"`
	port            uint8 `c:"port_num"`
	timeout         uint8 `c:"timeout"`
	retries         uint8 `c:"retry_cnt"`
	rnrRetries      uint8 `c:"rnr_retry"`
	_               [2]uint8
	_               uint32
}

// ibv_sge
type cSGE struct {
	_      structs.HostLayout
	addr   uintptr `c:"addr"`
	length uint32  `c:"length"`
	lkey   uint32  `c:"lkey"`
}

// ibv_send_wr
type cSendWR struct {
	_          structs.HostLayout
	id         uint64  `c:"wr_id"`
	next       uintptr `c:"next"`
	sges       uintptr `c:"sg_list"`
	numSGEs    int32   `c:"num_sge"`
	opcode     uint32  `c:"opcode"`
	flags      uint32  `c:"send_flags"`
	_          uint32
	ah         handle `c:"wr.ud.ah"`
	remoteQP   uint32 `c:"wr.ud.remote_qpn"`
	remoteQKey uint32 `c:"wr.ud.remote_qkey"`
	_          [9]uint64
}

// ibv_recv_wr
type cRecvWR struct {
	_       structs.HostLayout
	id      uint64  `c:"wr_id"`
	next    uintptr `c:"next"`
	sges    uintptr `c:"sg_list"`
	numSGEs int32   `c:"num_sge"`
}

// ibv_wc
type cWC struct {
	_        structs.HostLayout
	id       uint64 `c:"wr_id"`
	status   uint32 `c:"status"`
	_        uint32
	vendor   uint32 `c:"vendor_err"`
	length   uint32 `c:"byte_len"`
	_        uint32
	qp       uint32 `c:"qp_num"`
	sourceQP uint32 `c:"src_qp"`
	_        [3]uint32
}

// ibv_async_event
type cAsyncEvent struct {
	_       structs.HostLayout
	element uintptr `c:"element"` // a pointer, or a port number in the low half
	kind    uint32  `c:"event_type"`
}

const (
	accessLocalWrite      = 1
	accessRemoteWrite     = 2
	accessRemoteRead      = 4
	accessRelaxedOrdering = 1 << 20

	portActive          = 4
	linkLayerEthernet   = 2
	portFlagGRHRequired = 1

	qpTypeRC = 2
	qpTypeUD = 4

	stateReset = 0
	stateInit  = 1
	stateRTR   = 2
	stateRTS   = 3
	stateError = 6

	opcodeWrite  = 0
	opcodeSend   = 2
	opcodeRead   = 4
	sendSignaled = 1 << 1
	sendInline   = 1 << 3
)

// enum ibv_qp_attr_mask
const (
	attrState           = 1 << 0
	attrAccessFlags     = 1 << 3
	attrPKeyIndex       = 1 << 4
	attrPort            = 1 << 5
	attrQKey            = 1 << 6
	attrPath            = 1 << 7
	attrPathMTU         = 1 << 8
	attrTimeout         = 1 << 9
	attrRetries         = 1 << 10
	attrRNRRetries      = 1 << 11
	attrRecvPSN         = 1 << 12
	attrMaxRdAtomic     = 1 << 13
	attrMinRNRTimer     = 1 << 15
	attrSendPSN         = 1 << 16
	attrMaxDestRdAtomic = 1 << 17
	attrDestQP          = 1 << 20
)

// enum ibv_event_type
const (
	eventCQError       = 0
	eventQPFatal       = 1
	eventQPRequest     = 2
	eventQPAccess      = 3
	eventDeviceFatal   = 8
	eventPortActive    = 9
	eventPortError     = 10
	eventLIDChange     = 11
	eventPartitionKeys = 12
	eventLastReceive   = 16
	eventGIDChange     = 18
)

// mtuBytes decodes enum ibv_mtu.
func mtuBytes(code uint32) int { return 128 << code }
