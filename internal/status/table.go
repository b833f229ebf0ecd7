package status

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/cli"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// table aligns rows for a terminal. Errors and failures quote what others sent, so each cell is escaped.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) *table { return &table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cli.Printable(cell)
	}
	fmt.Fprintln(t, strings.Join(cells, "\t"))
}

// section starts a part whose columns are aligned by themselves.
func (t *table) section(headings ...string) {
	t.row()
	t.row(headings...)
}

// overview has one line for each bot, and one for all the catalog's crawlers that have nothing to show.
func (s *Status) overview(t *table) {
	t.row("NAME", "SOURCE", "STATE", "KEYS", "VERDICTS")
	quiet := 0
	for _, bot := range s.Bots {
		if bot.isQuietCrawler() {
			quiet++
			continue
		}
		t.row(bot.Name, bot.sources(), bot.worstState().describe(), bot.firstKey(), bot.Verdicts.String())
	}
	if quiet > 0 {
		t.row(fmt.Sprintf("No request has claimed the catalog's %d other crawlers. `status NAME` shows any bot.", quiet))
	}
	if store := s.ReplayStore; store != nil {
		t.section("REPLAY STORE", "STATE", "FILL")
		t.row(store.Kind, store.State, store.fill())
	}
	s.listsAndProblems(t)
	if len(s.UnlistedClaims) > 0 {
		t.section("UNLISTED AGENTS (claims, not proof)", "REQUESTS, AT LEAST")
	}
	for _, c := range s.UnlistedClaims {
		t.row(c.Agent, fmt.Sprint(c.Count))
	}
}

// refreshed has a line for each source that was fetched, and shows every key.
func (s *Status) refreshed(t *table) {
	t.row("NAME", "SOURCE", "STATE", "KEYS", "VERDICTS")
	for _, a := range s.allProofs() {
		thumbprints := []string{cmp.Or(a.Location, "-")}
		for i, key := range a.Keys {
			thumbprints = append(thumbprints[:i], key.Thumbprint)
		}
		t.row(a.Name, string(a.Source), a.describe(), thumbprints[0], a.Verdicts.String())
		for _, thumbprint := range thumbprints[1:] {
			t.row("", "", "", thumbprint, "")
		}
	}
	s.listsAndProblems(t)
}

// details shows all that is known of a bot.
func (s *Status) details(t *table) {
	for _, bot := range s.Bots {
		t.row("Bot:", bot.Name)
		t.row("Verdicts:", bot.Verdicts.String())
		t.row("Verified by:", bot.Methods.String())
		t.row("Actions:", bot.Actions.String())
		t.section("SOURCE", "STATE", "VALUE")
		for _, p := range bot.Proofs {
			p.details(t)
		}
		if len(bot.Failures) > 0 {
			t.section("LAST FAILURES (UTC)", "REASON", "CLIENT", "REQUEST")
		}
		for _, f := range bot.Failures {
			client := "unknown"
			if f.Client.IsValid() {
				client = f.Client.String()
			}
			t.row(f.Time.UTC().Format(time.DateTime), string(f.Reason), client, f.Host+f.Path)
			t.row("", "", "", f.Detail)
		}
	}
	s.listsAndProblems(t)
}

func (p *Proof) details(t *table) {
	value := cmp.Or(p.Location, p.URL)
	if p.Entries > 0 && p.State != statePinned {
		value += fmt.Sprintf(" (ranges: %d)", p.Entries)
	}
	t.row(string(p.Source), p.describe(), value)
	if p.KeysURL != p.URL {
		t.row("", "", "fetched from "+p.KeysURL)
	}
	for _, key := range p.Keys {
		text := "key " + key.Thumbprint + " " + key.Algorithm
		if !key.NotBefore.IsZero() {
			text += " from " + key.NotBefore.UTC().Format(time.DateOnly)
		}
		if !key.Expires.IsZero() {
			text += " until " + key.Expires.UTC().Format(time.DateOnly)
		}
		t.row("", "", text)
	}
}

func (s *Status) listsAndProblems(t *table) {
	lists := func(heading string, lists []List) {
		if len(lists) > 0 {
			t.section(heading, "STATE", "ENTRIES")
		}
		for _, l := range lists {
			t.row(l.Source, l.describe(), fmt.Sprint(l.Entries))
		}
	}
	lists("REGISTRY", s.Registries)
	lists("OTHER SOURCES", s.Others)
	problems := s.problems()
	if len(problems) > 0 {
		t.section("LAST ERRORS")
	}
	for _, problem := range problems {
		t.row(problem)
	}
}

// allProofs also has the key sets of the agents without a name, under their URLs.
func (s *Status) allProofs() (all []Agent) {
	for _, a := range s.Agents {
		if a.Name == "" {
			all = append(all, Agent{a.URL, a.Proof, a.Verdicts})
		}
	}
	for _, bot := range s.Bots {
		for _, proof := range bot.Proofs {
			all = append(all, Agent{bot.Name, proof, bot.Verdicts})
		}
	}
	return all
}

func (s *Status) problems() (problems []string) {
	for _, a := range s.allProofs() {
		if a.LastError != "" {
			problems = append(problems, a.Name+": "+a.LastError)
		}
	}
	for _, r := range slices.Concat(s.Registries, s.Others) {
		if r.LastError != "" {
			problems = append(problems, r.Source+": "+r.LastError)
		}
	}
	if s.ReplayStore != nil && s.ReplayStore.LastError != "" {
		problems = append(problems, "replay store: "+s.ReplayStore.LastError)
	}
	return problems
}

// isQuietCrawler is false for the catalog's signers, which always have their line.
func (b *Bot) isQuietCrawler() bool {
	notable := func(p Proof) bool { return p.LastError != "" || p.Source == verifier.SourceCatalog }
	return b.Catalog && len(b.Verdicts)+len(b.Actions) == 0 && !slices.ContainsFunc(b.Proofs, notable)
}

// sources names the kinds of proof. A token proves nothing, so it shows only if there is no other.
func (b *Bot) sources() string {
	var kinds []string
	for _, p := range b.Proofs {
		if kind := string(p.Source); p.Source != verifier.SourceUserAgent && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return cmp.Or(strings.Join(kinds, ","), string(verifier.SourceUserAgent))
}

// byUrgency puts first the state that an operator most needs to see.
var byUrgency = []State{stateUnavailable, stateStale, stateFresh, stateIdle, stateNotFetched, statePinned}

func (b *Bot) worstState() Fetch {
	return slices.MinFunc(b.Proofs, func(x, y Proof) int {
		return slices.Index(byUrgency, x.State) - slices.Index(byUrgency, y.State)
	}).Fetch
}

// firstKey adds how many more keys there are.
func (b *Bot) firstKey() string {
	var keys []Key
	for _, p := range b.Proofs {
		keys = append(keys, p.Keys...)
	}
	switch len(keys) {
	case 0:
		return "-"
	case 1:
		return keys[0].Thumbprint
	}
	return fmt.Sprintf("%s +%d", keys[0].Thumbprint, len(keys)-1)
}

func (s *ReplayStore) fill() string {
	if s.Capacity == 0 {
		return "-"
	}
	text := fmt.Sprintf("%d of %d nonces", s.Nonces, s.Capacity)
	if len(s.Shares) > 0 {
		text += fmt.Sprintf("; the fullest share is that of %s, at %d%%", s.Shares[0].Name, int(100*s.Shares[0].Fill()))
	}
	return text
}

func (f Fetch) describe() string {
	if f.State == stateFresh || f.State == stateStale {
		return fmt.Sprintf("%s for %v", f.State, time.Until(f.FreshUntil).Abs().Round(time.Second))
	}
	return string(f.State)
}

// String lists the counts in the order of their words.
func (t Tally) String() string {
	var parts []string
	for _, word := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%s=%d", word, t[word]))
	}
	return cmp.Or(strings.Join(parts, " "), "-")
}
