package recording

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"testing"
)

// Object decodes a JSON object, and keeps its numbers exact.
func Object(t testing.TB, text []byte) (object map[string]any) {
	t.Helper()
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(&object); err != nil {
		t.Errorf("%q: %v", text, err)
	}
	return object
}

// Covers checks that a JSON object has each key of a recorded one, with the same value
// or, for the keys that vary, the same type. It may have more, since readers ignore those.
func Covers(t testing.TB, written, recorded []byte, vary ...string) {
	t.Helper()
	if !covers(Object(t, written), Object(t, recorded), vary, false) {
		t.Errorf("this is written:\n\t%s\nwhere version 2 has\n\t%s", written, recorded)
	}
}

func covers(written, recorded any, vary []string, varies bool) bool {
	switch recorded := recorded.(type) {
	case map[string]any:
		written, ok := written.(map[string]any)
		for key, value := range recorded {
			ok = ok && covers(written[key], value, vary, slices.Contains(vary, key))
		}
		return ok
	case []any:
		written, _ := written.([]any)
		return slices.EqualFunc(written, recorded, func(w, r any) bool { return covers(w, r, vary, varies) })
	}
	return written == recorded || varies && reflect.TypeOf(written) == reflect.TypeOf(recorded)
}
