package mcast

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
	"github.com/verbatim-rpc/verbatim/transports/mcast/internal/switchctl"
)

func TestWireRoutes(t *testing.T) {
	p := recording.Open(t, "switch")
	at := func(address string) mcswitch.Endpoint {
		return mcswitch.Endpoint{Address: netip.MustParseAddrPort(address), QP: 7}
	}
	port := at("10.0.0.1:49152")
	var texts []string
	for _, c := range []struct {
		label string
		switchctl.Message
	}{
		{"sender opens", switchctl.Message{Switch: 1, Leaves: 2}},
		{"switch answers", switchctl.Message{Switch: 1, Sender: port, Receivers: []mcswitch.Endpoint{port, port}, Backlog: 1 << 20}},
		{"sender connects", switchctl.Message{Sender: at("10.0.0.2:5"), Receivers: []mcswitch.Endpoint{at("10.0.0.3:6"), at("10.0.0.4:4791")}, First: 9}},
		{"switch confirms", switchctl.Message{}},
		{"switch refuses", switchctl.Message{Error: "why"}},
	} {
		texts = append(texts, string(recording.JSON(p, c.label, c.Message)))
	}

	recorded := texts[0] + "\n" + texts[2] + "\n"
	later := strings.NewReplacer(`"switch":1`, `"switch":7`, `{`, `{"novelty":[1],`).Replace(recorded)
	for _, sender := range []string{recorded, later} {
		answers := askSwitch(t, sender)
		if len(answers) != 2 || strings.Contains(answers[1], "error") {
			t.Fatalf("%s was answered with %q", sender, answers)
		}
		recording.Covers(t, []byte(answers[0]), []byte(texts[1]), "qp", "backlog")
	}
}
