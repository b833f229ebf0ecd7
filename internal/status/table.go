package status

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/cli"
)

// table is the status as the commands print it.
func (s *Status) table() []byte {
	var out bytes.Buffer
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = cli.Printable(cell) // errors quote what other servers sent
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	row("NAME", "SOURCE", "STATE", "KEYS", "VERDICTS")
	for _, a := range s.Agents {
		thumbprints := []string{cmp.Or(a.Location, "-")}
		for i, key := range a.Keys {
			thumbprints = append(thumbprints[:i], key.Thumbprint)
		}
		row(cmp.Or(a.Name, a.URL), string(a.Source), a.describe(), thumbprints[0], describeCounts(a.Verdicts))
		for _, thumbprint := range thumbprints[1:] {
			row("", "", "", thumbprint, "")
		}
	}
	lists := func(heading string, lists []List) {
		if len(lists) > 0 {
			row()
			row(heading, "STATE", "ENTRIES")
		}
		for _, l := range lists {
			row(l.Source, l.describe(), fmt.Sprint(l.Entries))
		}
	}
	lists("REGISTRY", s.Registries)
	lists("OTHER SOURCES", s.Others)
	if problems := s.problems(); len(problems) > 0 {
		row()
		row("LAST ERRORS")
		for _, problem := range problems {
			row(problem)
		}
	}
	if len(s.UnlistedClaims) > 0 {
		row()
		row("UNLISTED AGENTS (claims, not proof)", "REQUESTS, AT LEAST")
		for _, c := range s.UnlistedClaims {
			row(c.Agent, fmt.Sprint(c.Count))
		}
	}
	_ = w.Flush() // into memory
	return out.Bytes()
}

func (s *Status) problems() (problems []string) {
	for _, a := range s.Agents {
		if a.LastError != "" {
			problems = append(problems, cmp.Or(a.Name, a.URL)+": "+a.LastError)
		}
	}
	for _, r := range slices.Concat(s.Registries, s.Others) {
		if r.LastError != "" {
			problems = append(problems, r.Source+": "+r.LastError)
		}
	}
	return problems
}

func (f Fetch) describe() string {
	if f.State == stateFresh || f.State == stateStale {
		return fmt.Sprintf("%s for %v", f.State, time.Until(f.FreshUntil).Abs().Round(time.Second))
	}
	return string(f.State)
}

func describeCounts(counts map[string]uint64) string {
	if len(counts) == 0 {
		return "-"
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s=%d", name, counts[name]))
	}
	return strings.Join(parts, " ")
}
