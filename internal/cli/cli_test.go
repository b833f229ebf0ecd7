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
