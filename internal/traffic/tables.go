package traffic

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/caddy-web-bot-auth/webbotauth/internal/top"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const (
	timeLayout = "2006-01-02 15:04"
	// maxBotsShown holds for the terminal and the page. The JSON has them all.
	maxBotsShown = 200
)

// table is a list that the terminal and the page both show. Each row has a count and then texts.
type table struct {
	Title       string
	Columns     []string
	Rows        []row
	Approximate bool
	Omitted     int
}

type row struct {
	top.Item
	More []string
}

// Requests returns the count, with a mark if it is a lower bound.
func (r row) Requests() string {
	if r.Missed > 0 {
		return "≥" + number(r.Count)
	}
	return number(r.Count)
}

// Footnote says how the table falls short of the whole truth, if it does.
func (t table) Footnote() string {
	switch {
	case t.Approximate:
		return "Approximate: there were too many to count each. ≥ marks a lower bound."
	case t.Omitted > 0:
		return fmt.Sprintf("And %s more.", number(uint64(t.Omitted)))
	}
	return ""
}

// first sorts the table and shortens it to n rows.
func (t table) first(n int) table {
	slices.SortStableFunc(t.Rows, func(a, b row) int { return cmp.Compare(b.Count, a.Count) })
	if len(t.Rows) > n {
		t.Rows, t.Omitted = t.Rows[:n], t.Omitted+len(t.Rows)-n
	}
	return t
}

func tableOf[T any](title string, list Top[T], rowOf func(T) row, columns ...string) table {
	t := table{Title: title, Columns: columns, Approximate: list.Approximate, Omitted: list.Omitted}
	for _, item := range list.Items {
		t.Rows = append(t.Rows, rowOf(item))
	}
	return t
}

func plainRow(item top.Item) row { return row{Item: item} }

// tables returns the lists that have anything to show, with at most n rows each.
func (r *Report) tables(n int) []table {
	all := []table{
		tableOf("Impostors", r.Impostors, impostorRow, "Address", "Posing as"),
		tableOf("What impostors asked for", r.ImpostorPaths, plainRow, "Path"),
		r.ruleTable("Violations of robots.txt", func(rule Rule) bool { return rule.Action == "disallowed" && !rule.Impostors }),
		r.ruleTable("Refused", func(rule Rule) bool { return rule.Refused }),
		r.ruleTable("Would have been refused without observe", func(rule Rule) bool { return !rule.Refused }),
		r.failureTable(),
		tableOf("Unlisted signers (claims, not proof)", r.Signers, signerRow, "Agent", "Reason"),
		tableOf("Other clients that failed a proof or met a rule", r.OtherUserAgents, plainRow, "User-Agent"),
	}
	if len(r.Sites.Items) > 1 {
		all = append(all, tableOf("Bots' requests by site", r.Sites, plainRow, "Site"))
	}
	var tables []table
	for _, t := range all {
		if len(t.Rows) > 0 || t.Approximate {
			tables = append(tables, t.first(n))
		}
	}
	return tables
}

func (r *Report) botsAndOthers() []Bot { return append(slices.Clip(r.Bots), r.Others) }

// ruleTable puts all impostors together, so that no real bot is blamed for them.
func (r *Report) ruleTable(title string, selects func(Rule) bool) table {
	t := table{Title: title, Columns: []string{"Rule", "Who"}}
	byImpostors := map[string]top.Item{}
	for _, bot := range r.botsAndOthers() {
		for _, rule := range bot.allRules {
			if !selects(rule) {
				continue
			}
			t.Approximate = t.Approximate || bot.Rules.Approximate
			if sum := byImpostors[rule.Value]; rule.Impostors {
				byImpostors[rule.Value] = top.Item{Value: rule.Value, Count: sum.Count + rule.Count, Missed: sum.Missed + rule.Missed}
			} else {
				t.Rows = append(t.Rows, row{rule.Item, []string{bot.Label()}})
			}
		}
	}
	for _, rule := range slices.Sorted(maps.Keys(byImpostors)) {
		t.Rows = append(t.Rows, row{byImpostors[rule], []string{"impostors"}})
	}
	return t
}

func (r *Report) failureTable() table {
	t := table{Title: "Why requests are unproved", Columns: []string{"Reason", "Who"}}
	for _, bot := range r.botsAndOthers() {
		for _, failure := range ranked(bot.Failures) {
			if failure.Value != string(reason.Impostor) {
				t.Rows = append(t.Rows, row{failure.Item, []string{bot.Label()}})
			}
		}
	}
	return t
}

func impostorRow(i Impostor) row {
	const named = 2
	claimed := strings.Join(i.Claimed[:min(len(i.Claimed), named)], ", ")
	if len(i.Claimed) > named {
		claimed += fmt.Sprintf(" and %d more", len(i.Claimed)-named)
	}
	return row{i.Item, []string{claimed}}
}

func signerRow(s Signer) row {
	s.Value = shortName(s.Value)
	return row{s.Item, []string{cmp.Or(string(s.Reason), "not checked")}}
}

func (b Bot) pathTable(n int) table { return tableOf("", b.Paths, plainRow, "Path").first(n) }

// Label is the name to show.
func (b Bot) Label() string { return shortName(b.Name) }

// ranked returns the largest count first.
func ranked(counts map[string]uint64) []row {
	var t table
	for _, value := range slices.Sorted(maps.Keys(counts)) {
		t.Rows = append(t.Rows, row{Item: top.Item{Value: value, Count: counts[value]}})
	}
	return t.first(len(counts)).Rows
}

// Period returns the times of the first and the last request, or "" if none has one.
func (r *Report) Period() string {
	if r.From.IsZero() {
		return ""
	}
	return r.From.Format(timeLayout) + " to " + r.To.Format(timeLayout) + " UTC"
}

func number(n uint64) string { return humanize.Comma(int64(n)) }

func plural(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// percent never rounds to none or to all.
func percent(part, whole uint64) string {
	switch share := 100 * float64(part) / float64(whole); {
	case part == 0:
		return "0%"
	case share < 1:
		return "<1%"
	case share > 99 && part < whole:
		return ">99%"
	default:
		return fmt.Sprintf("%.0f%%", share)
	}
}
