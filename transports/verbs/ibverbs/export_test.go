//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"fmt"
	"reflect"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// HeaderFacts returns C expressions that are true if abi.go matches verbs.h.
// The test that compiles them is external, as package rdmatest imports this one.
func HeaderFacts() (facts []string) {
	for _, s := range []struct {
		name   string
		mirror any
		size   string // how the size in C compares with that in Go
	}{
		{"context", cContext{}, ">="}, {"comp_channel", cChannel{}, ">="}, {"mr", cMR{}, ">="}, {"qp", cQP{}, ">="},
		{"port_attr", cPortAttr{}, "<="},
		{"device_attr", cDeviceAttr{}, "=="}, {"ah_attr", cAHAttr{}, "=="}, {"qp_cap", cQPCap{}, "=="},
		{"qp_init_attr", cQPInitAttr{}, "=="}, {"srq_init_attr", cSRQInitAttr{}, "=="}, {"qp_attr", cQPAttr{}, "=="}, {"sge", cSGE{}, "=="},
		{"send_wr", cSendWR{}, "=="}, {"recv_wr", cRecvWR{}, "=="}, {"wc", cWC{}, "=="}, {"async_event", cAsyncEvent{}, "=="},
	} {
		c, mirror := "struct ibv_"+s.name, reflect.TypeOf(s.mirror)
		facts = append(facts, fmt.Sprintf("sizeof(%s) %s %d", c, s.size, mirror.Size()))
		for field := range mirror.Fields() {
			if field.Name == "_" {
				continue
			}
			member := field.Tag.Get("c") // if there is none, the C does not compile
			facts = append(facts,
				fmt.Sprintf("offsetof(%s, %s) == %d", c, member, field.Offset),
				fmt.Sprintf("sizeof(((%s *)0)->%s) == %d", c, member, field.Type.Size()))
		}
	}
	for name, value := range map[string]int{
		"ACCESS_LOCAL_WRITE": accessLocalWrite, "ACCESS_RELAXED_ORDERING": accessRelaxedOrdering, "PORT_ACTIVE": portActive,
		"LINK_LAYER_ETHERNET": linkLayerEthernet, "QPF_GRH_REQUIRED": portFlagGRHRequired,
		"QPT_RC": qpTypeRC, "QPT_UD": qpTypeUD,
		"QPS_RESET": stateReset, "QPS_INIT": stateInit, "QPS_RTR": stateRTR, "QPS_RTS": stateRTS, "QPS_ERR": stateError,
		"WR_SEND": opcodeSend, "SEND_SIGNALED": sendSignaled, "SEND_INLINE": sendInline,

		"QP_STATE": attrState, "QP_ACCESS_FLAGS": attrAccessFlags, "QP_PKEY_INDEX": attrPKeyIndex, "QP_PORT": attrPort,
		"QP_QKEY": attrQKey, "QP_AV": attrPath, "QP_PATH_MTU": attrPathMTU, "QP_TIMEOUT": attrTimeout,
		"QP_RETRY_CNT": attrRetries, "QP_RNR_RETRY": attrRNRRetries, "QP_RQ_PSN": attrRecvPSN, "QP_SQ_PSN": attrSendPSN,
		"QP_MAX_QP_RD_ATOMIC": attrMaxRdAtomic, "QP_MAX_DEST_RD_ATOMIC": attrMaxDestRdAtomic,
		"QP_MIN_RNR_TIMER": attrMinRNRTimer, "QP_DEST_QPN": attrDestQP,

		"EVENT_CQ_ERR": eventCQError, "EVENT_QP_FATAL": eventQPFatal, "EVENT_QP_REQ_ERR": eventQPRequest,
		"EVENT_QP_ACCESS_ERR": eventQPAccess, "EVENT_DEVICE_FATAL": eventDeviceFatal,
		"EVENT_PORT_ACTIVE": eventPortActive, "EVENT_PORT_ERR": eventPortError, "EVENT_LID_CHANGE": eventLIDChange,
		"EVENT_PKEY_CHANGE": eventPartitionKeys, "EVENT_GID_CHANGE": eventGIDChange, "EVENT_QP_LAST_WQE_REACHED": eventLastReceive,
	} {
		facts = append(facts, fmt.Sprintf("IBV_%s == %d", name, value))
	}
	for code := uint32(1); code <= 5; code++ {
		facts = append(facts, fmt.Sprintf("IBV_MTU_%d == %d", mtuBytes(code), code))
	}
	return facts
}

// SetUpSteps names the library's calls that OpenFailing can fail.
var SetUpSteps = []string{"openDevice", "queryDevice", "queryPort", "allocPD", "createChannel", "regMR", "createCQ", "createQP", "modifyQP", "createAH"}

// OpenFailing is Open over a library in which one function always fails.
func OpenFailing(port Port, function string) (verbs.Device, error) {
	loaded, err := loadLibrary()
	if err != nil {
		return nil, err
	}
	const eio = 5
	l := *loaded
	switch function {
	case "openDevice":
		l.openDevice = func(handle) *cContext { return nil }
	case "queryDevice":
		l.queryDevice = func(*cContext, *cDeviceAttr) int32 { return eio }
	case "queryPort":
		l.queryPort = func(*cContext, uint8, *cPortAttr) int32 { return eio }
	case "allocPD":
		l.allocPD = func(*cContext) handle { return 0 }
	case "createChannel":
		l.createChannel = func(*cContext) *cChannel { return nil }
	case "regMR":
		l.regMR = func(handle, *byte, uintptr, int32) *cMR { return nil }
	case "createCQ":
		l.createCQ = func(*cContext, int32, uintptr, *cChannel, int32) handle { return 0 }
	case "createQP":
		l.createQP = func(handle, *cQPInitAttr) *cQP { return nil }
	case "modifyQP":
		l.modifyQP = func(*cQP, *cQPAttr, int32) int32 { return eio }
	case "createAH":
		l.createAH = func(handle, *cAHAttr) handle { return 0 }
	}
	return l.open(port)
}
