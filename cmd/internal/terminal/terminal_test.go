package terminal

import (
	"encoding/json"
	"strings"
	"testing"
)

const controls = "µ\x1b[2J\u009b2J\x7f\u202e\U000e0001\r\n\tend"

func TestControlsBecomeSpaces(t *testing.T) {
	if line, lines := Line(controls), Lines(controls); line != "µ [2J 2J      end" || lines != "µ [2J 2J    \n\tend" {
		t.Errorf("got %q and %q", line, lines)
	}
}

func TestJSONKeepsControlsAsEscapes(t *testing.T) {
	var out strings.Builder
	if err := WriteJSON(&out, controls); err != nil || out.String() != `"µ\u001b[2J\u009b2J\u007f\u202e\udb40\udc01\r\n\tend"`+"\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
	var read string
	if err := json.Unmarshal([]byte(out.String()), &read); err != nil || read != controls {
		t.Errorf("it reads back as %q, %v", read, err)
	}
}
