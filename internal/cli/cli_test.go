package cli

import (
	"strings"
	"testing"
)

func TestOutsideTextCannotSteerTheTerminal(t *testing.T) {
	var out lines
	out.add("found %s", "é\x1b[2J\npass\u202e")
	if got, want := strings.Join(out, "\n"), `found é\x1b[2J\npass\u202e`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJSONIsSafeInATerminal(t *testing.T) {
	var out strings.Builder
	if err := PrintJSON(&out, "é\u009b\u202e\U000e0001"); err != nil || out.String() != `"é\u009b\u202e\udb40\udc01"`+"\n" {
		t.Errorf("got %s, %v", &out, err)
	}
}
