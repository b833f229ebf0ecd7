package traffic

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/accesslog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/top"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// maxItems is the length of a top list in a report.
const maxItems = 20

// Report is what bots did. Its texts come from the log, and may hold anything.
type Report struct {
	// From and To are the times of the first and the last request.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	// Requests and Bytes are those of all clients, people included.
	Requests uint64 `json:"requests"`
	Bytes    uint64 `json:"bytes"`
	// AllBots is the sum of Bots.
	AllBots Counts `json:"all_bots"`
	// Bots has the one with the most requests first.
	Bots []Bot `json:"bots"`
	// Others are the requests that claim no bot, but met a rule or offered a proof that failed.
	Others          Bot           `json:"other_clients"`
	OtherUserAgents Top[top.Item] `json:"other_user_agents"`

	Impostors     Top[Impostor] `json:"impostor_addresses"`
	ImpostorPaths Top[top.Item] `json:"impostor_paths"`
	Signers       Top[Signer]   `json:"unlisted_signers"`
	// Sites counts the requests of bots only.
	Sites Top[top.Item] `json:"sites"`

	LeftOut LeftOut  `json:"left_out"`
	Notes   []string `json:"notes"`

	timeline timeline
}

// Bot covers the requests that are verified as one bot, or claim to be it.
type Bot struct {
	// Name is the URL for an agent from a registry or from discovery.
	Name     string `json:"name"`
	Operator string `json:"operator,omitempty"`
	Purpose  string `json:"purpose,omitempty"`
	Counts
	Proofs   map[string]uint64 `json:"proofs"`
	Statuses map[string]uint64 `json:"statuses"`
	Failures map[string]uint64 `json:"failures"`
	// Paths leaves out what impostors fetched.
	Paths Top[top.Item] `json:"paths"`
	Rules Top[Rule]     `json:"rules"`

	allRules []Rule
}

// Top is the start of a top list.
type Top[T any] struct {
	// Approximate is set if there were too many values to count each. Then values may be missing.
	Approximate bool `json:"approximate"`
	// Omitted is how many further values were counted.
	Omitted int `json:"omitted"`
	Items   []T `json:"top"`
}

// Rule counts the requests that met the rule in Value.
type Rule struct {
	top.Item
	// Action is empty for `require`, and Refused is false under `observe`.
	Action    string `json:"action"`
	Refused   bool   `json:"refused"`
	Impostors bool   `json:"by_impostors"`
}

// Impostor counts the false claims from the address in Value.
type Impostor struct {
	top.Item
	Claimed []string `json:"claimed"`
}

// Signer counts the signatures that name the agent in Value, and failed for one reason or were not checked.
type Signer struct {
	top.Item
	Reason reason.Reason `json:"reason"`
}

// LeftOut is what the logs hold besides the requests in the report.
type LeftOut struct {
	Lines     accesslog.Skipped `json:"skipped_lines"`
	OtherSite uint64            `json:"other_site"`
	Earlier   uint64            `json:"earlier"`
	// Undated entries are left out of the charts, and with Filter.Since of everything.
	Undated uint64 `json:"undated"`
}

// Report ends the counting. The counter must not be used again.
func (c *Counter) Report() *Report {
	c.timeline.regroup(c.timeline.step, c.rowOf)
	r := &Report{
		From: c.first, To: c.last, Requests: c.all.Requests, Bytes: c.all.Bytes, AllBots: c.allBots,
		Bots: c.bots(), Others: c.others.report(), OtherUserAgents: topOf(&c.otherUserAgents),
		Impostors: c.topImpostors(), ImpostorPaths: topOf(&c.fakedPaths), Signers: c.topSigners(), Sites: topOf(&c.sites),
		LeftOut: c.left, timeline: c.timeline,
	}
	r.Notes = c.notes(r)
	return r
}

func (c *Counter) bots() []Bot {
	for _, agent := range slices.Sorted(maps.Keys(c.byAgent)) { // in order, as it decides what a full list drops
		if t := c.byAgent[agent]; c.rowOf(t) != t {
			c.rowOf(t).merge(t)
		}
	}
	bots := []Bot{}
	for t := range c.tallies {
		if t.Requests > 0 && t != c.others && c.rowOf(t) == t {
			bots = append(bots, t.report())
		}
	}
	slices.SortFunc(bots, func(a, b Bot) int { return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Name, b.Name)) })
	return bots
}

func (t *tally) report() Bot {
	var rules []Rule
	for _, item := range t.rules.All() {
		parts := split(item.Value, 4)
		item.Value = parts[3]
		rules = append(rules, Rule{item, parts[2], parts[0] == strconv.FormatBool(true), parts[1] == strconv.FormatBool(true)})
	}
	return Bot{
		Name: t.name, Operator: t.operator, Purpose: t.purpose, Counts: t.Counts,
		Proofs: byValue(&t.proofs), Statuses: byValue(&t.statuses), Failures: byValue(&t.failures),
		Paths: topOf(&t.paths), Rules: newTop(rules, t.rules.Exact()), allRules: rules,
	}
}

func (c *Counter) topImpostors() Top[Impostor] {
	claimed := map[string][]string{}
	for _, item := range c.posingAs.All() {
		parts := split(item.Value, 2)
		claimed[parts[0]] = append(claimed[parts[0]], parts[1])
	}
	var impostors []Impostor
	for _, item := range c.impostors.All() {
		impostors = append(impostors, Impostor{item, append([]string{}, claimed[item.Value]...)})
	}
	return newTop(impostors, c.impostors.Exact())
}

// topSigners leaves out the failures of agents that the site does trust, as they verified at other times.
func (c *Counter) topSigners() Top[Signer] {
	var signers []Signer
	for _, item := range c.signers.All() {
		parts := split(item.Value, 2)
		item.Value = parts[1]
		signer, t := Signer{item, reason.Reason(parts[0])}, c.byAgent[item.Value]
		if signer.Reason == reason.UnknownAgent || t == nil || c.rowOf(t) == c.unlisted {
			signers = append(signers, signer)
		}
	}
	return newTop(signers, c.signers.Exact())
}

func topOf(list *top.List) Top[top.Item] { return newTop(list.All(), list.Exact()) }

func newTop[T any](items []T, exact bool) Top[T] {
	shown := min(len(items), maxItems)
	return Top[T]{!exact, len(items) - shown, append([]T{}, items[:shown]...)}
}

func byValue(list *top.List) map[string]uint64 {
	counts := map[string]uint64{}
	for _, item := range list.All() {
		counts[item.Value] = item.Count
	}
	return counts
}

// shortName returns an agent's URL as a config would have it, and any other name as it is.
func shortName(name string) string {
	if url, err := agents.Parse(name); err == nil {
		return url.Short()
	}
	return name
}
